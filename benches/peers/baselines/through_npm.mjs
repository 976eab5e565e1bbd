// Calls one function of the npm package, and prints the seconds that took, with its import.

const [main, name, options] = process.argv.slice(2);
const started = performance.now();
const crashgate = await import(main);
await crashgate[name](JSON.parse(options));
console.log((performance.now() - started) / 1000);
