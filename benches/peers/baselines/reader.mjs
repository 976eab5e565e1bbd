// A reader of one line, as a function and as a command.
import { readFileSync } from "node:fs";

export const read = () => JSON.parse(readFileSync("f", "utf8"));

if (process.argv[2] === "--print") console.log(JSON.stringify(read()));
