// Keeps the last raw line of each key, in file order.

import fs from "node:fs";
import { dirname } from "node:path";
import { printSeconds, replace, sync } from "./shared.mjs";

/** @param {string} path */
function compact(path) {
  const lines = fs.readFileSync(path, "utf8").split("\n").filter(Boolean);
  /** @type {Map<string, number>} */
  const last = new Map();
  lines.forEach((line, place) => {
    const row = JSON.parse(line);
    last.set(`${row.source}|${row.model}|${row.hour_start}`, place);
  });
  const kept = Array.from(Uint32Array.from(last.values()).sort(), (place) => lines[place]);
  replace(path, `${kept.join("\n")}\n`);
  sync(dirname(path));
}

printSeconds(() => compact(process.argv[2]));
