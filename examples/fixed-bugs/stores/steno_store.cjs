// JSON files that are replaced with steno.

const fs = require("node:fs");
const { promisify } = require("node:util");
const steno = require("steno");
const { show, text } = require("./records.cjs");

/**
 * A release without the README's `writeFile` exports a function that gives a file's writer.
 * @param {string} file
 * @param {string} data
 * @param {(error: unknown) => void} done
 */
const begin = (file, data, done) => (steno.writeFile ? steno.writeFile(file, data, done) : steno(file).write(data, done));
const writeFile = promisify(begin);

/**
 * @param {string} key
 * @param {string} value
 */
const save = (key, value) => writeFile(`${key}.json`, JSON.stringify(value));

exports.read = () =>
  show(["a", "b"].filter((key) => fs.existsSync(`${key}.json`)).map((key) => [key, JSON.parse(fs.readFileSync(`${key}.json`, "utf8"))]));

/** @param {{ key: string, value: string }} values */
exports.write = async ({ key, value }) => void (await save(key, text(value)));

/**
 * A release without `writeFileSync` makes an ordinary write.
 * @param {{ key: string, value: string }} values
 */
exports.writeSync = async ({ key, value }) => {
  if (steno.writeFileSync) steno.writeFileSync(`${key}.json`, JSON.stringify(text(value)));
  else await save(key, text(value));
};

/** Both write the same, so a crash must leave the old value or this one. */
exports.overlap = async () => void (await Promise.all([save("a", "twice"), save("a", "twice")]));

/** As in the README's server, no request waits for the one before it, and the last must win. */
exports.burst = async () => void (await Promise.all([1, 2, 3, 4, 5].map((counter) => save("a", `request ${counter}`))));

exports.twoFiles = async () => void (await Promise.all([save("a", "first"), save("b", "other"), save("a", "last")]));

exports.session = async () => {
  await save("b", "first");
  await save("b", "last");
};
