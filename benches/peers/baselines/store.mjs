// A small store that is safe against crashes and faults. Node has no flock, so it is not meant for two processes.

import fs from "node:fs";

function syncFolder() {
  fs.fsyncSync(fs.openSync(".", "r"));
}

/** Makes a killed run's rename durable, and gives the rows. Each is a key and a value. */
function begin() {
  syncFolder();
  try {
    return fs.readFileSync("rows", "utf8").split("\n").slice(0, -1);
  } catch (error) {
    if (error instanceof Error && "code" in error && error.code === "ENOENT") return [];
    throw error;
  }
}

/** @param {string[]} rows */
function save(rows) {
  const file = fs.openSync("next", "w");
  fs.writeFileSync(file, rows.map((row) => `${row}\n`).join(""));
  fs.fsyncSync(file);
  fs.closeSync(file);
  fs.renameSync("next", "rows");
  syncFolder();
}

const others = () => begin().filter((row) => !row.startsWith("a "));

export const read = () => begin().sort();

/** @param {{ n: string }} values */
export const add = ({ n }) => save([...begin(), `item${n} 0`]);

/** @param {{ value: string }} values */
export const put = ({ value }) => save([...others(), `a ${value}`]);

export const remove = () => save(others());

export const compact = () => save(begin().sort());
