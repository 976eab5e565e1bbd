import fs from "node:fs";

/**
 * Replaces a file as durably as crashgate does. The caller syncs the folder.
 * @param {string} path
 * @param {string} text
 */
export function replace(path, text) {
  fs.writeFileSync(`${path}.tmp`, text);
  sync(`${path}.tmp`);
  fs.renameSync(`${path}.tmp`, path);
}

/** @param {string} path */
export function sync(path) {
  const file = fs.openSync(path, "r");
  fs.fsyncSync(file);
  fs.closeSync(file);
}

/** @param {() => void} work */
export function printSeconds(work) {
  const started = performance.now();
  work();
  console.log((performance.now() - started) / 1000);
}
