// Files that are replaced with write-file-atomic.

const fs = require("node:fs");
const { promisify } = require("node:util");
const writeFileAtomic = require("write-file-atomic");
const { show, text } = require("./records.cjs");

const write = promisify(writeFileAtomic);

exports.read = () => show(["a", "b"].filter((file) => fs.existsSync(file)).map((file) => [file, fs.readFileSync(file, "utf8")]));

/** @param {{ key: string, value: string }} values */
exports.write = async ({ key, value }) => void (await write(key, text(value)));

/** @param {{ key: string, value: string }} values */
exports.writeSync = ({ key, value }) => void writeFileAtomic.sync(key, text(value));

exports.writePrivate = async () => void (await write("b", "private", { mode: 0o600 }));

/** Both write the same, since no order is promised. */
exports.overlap = async () => void (await Promise.all([write("a", "twice"), write("a", "twice")]));
