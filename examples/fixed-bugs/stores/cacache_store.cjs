// The ordinary commands of cacache.

const cacache = require("cacache");
const { show, text } = require("./records.cjs");

/** An entry whose content is missing or fails its checksum is a cache miss. */
exports.read = async () => {
  /** @type {[string, string][]} */
  const records = [];
  for (const key of Object.keys(await cacache.ls("cache"))) {
    try {
      records.push([key, (await cacache.get("cache", key)).data.toString()]);
    } catch (error) {
      const { code = "" } = /** @type {NodeJS.ErrnoException} */ (error);
      if (!["ENOENT", "EINTEGRITY", "EBADSIZE"].includes(code)) throw error;
    }
  }
  return show(records);
};

/** @param {{ key: string, value: string }} values */
exports.put = async ({ key, value }) => {
  await cacache.put("cache", key, text(value), { metadata: { name: key } });
};

/** @param {{ key: string, value: string }} values */
exports.stream = ({ key, value }) =>
  new Promise((resolve, reject) => {
    cacache.put.stream("cache", key).on("error", reject).on("finish", () => resolve(undefined)).end(Buffer.from(text(value)));
  });

/** @param {{ key: string }} values */
exports.remove = async ({ key }) => {
  await cacache.rm.entry("cache", key);
};

exports.clear = async () => {
  await cacache.rm.all("cache");
};

exports.verify = async () => {
  await cacache.verify("cache");
};

/** Not every release has `index`. */
exports.compact = async () => {
  if (cacache.index && (await cacache.get.info("cache", "a"))) await cacache.index.compact("cache", "a", () => true);
};
