// The form of every read: one line `["key",value]` for each record. records.py is the same for Python.

const { createHash } = require("node:crypto");

/**
 * A value that ends in ` *N` stands for N copies of what comes before the star.
 * @param {string} value
 */
exports.text = (value) => {
  const match = /^(.* )\*(\d+)$/.exec(value);
  return match ? match[1].repeat(Number(match[2])) : value;
};

/**
 * A long text is shown by its digest, to keep findings readable.
 * @param {[string, unknown]} record
 */
function line([key, value]) {
  if (typeof value === "string" && Buffer.byteLength(value) > 200) {
    const digest = createHash("sha256").update(value).digest("hex");
    value = `${Buffer.byteLength(value)} bytes, ${digest.slice(0, 12)}`;
  }
  return `${JSON.stringify([key, value])}\n`;
}

/**
 * Records with the same key keep their order, as the items of a queue must.
 * @param {Iterable<[string, unknown]>} records
 */
exports.show = (records) =>
  [...records]
    .sort(([a], [b]) => Number(a > b) - Number(a < b))
    .map(line)
    .join("");

/**
 * One record for each leaf of a JSON value. The items of an array share a key.
 * @param {unknown} value
 * @param {string} separator
 * @param {string[]} path
 * @returns {[string, unknown][]}
 */
exports.leaves = (value, separator, path = []) => {
  if (Array.isArray(value)) return value.flatMap((item) => exports.leaves(item, separator, path));
  if (typeof value !== "object" || value === null) return [[path.join(separator), value]];
  return Object.entries(value).flatMap(([key, item]) => exports.leaves(item, separator, [...path, key]));
};
