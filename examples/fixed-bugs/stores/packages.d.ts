// The packages under test are not installed where the harnesses are checked.
declare module "*";
