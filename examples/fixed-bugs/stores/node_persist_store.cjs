// The ordinary commands of node-persist, each after a new `init`.

const persist = require("node-persist");
const { show, text } = require("./records.cjs");

async function opened() {
  const storage = persist.create({ dir: "storage" });
  await storage.init();
  return storage;
}

exports.read = async () => {
  const storage = await opened();
  /** @type {[string, unknown][]} */
  const records = [];
  for (const key of await storage.keys()) records.push([key, await storage.getItem(key)]);
  return show(records);
};

/** @param {{ key: string, value: string }} values */
exports.set = async ({ key, value }) => void (await (await opened()).setItem(key, text(value)));

exports.update = async () => void (await (await opened()).updateItem("a", "updated"));

/** @param {{ key: string }} values */
exports.remove = async ({ key }) => void (await (await opened()).removeItem(key));

exports.clear = async () => void (await (await opened()).clear());

exports.session = async () => {
  const storage = await opened();
  await storage.setItem("c", "first");
  await Promise.all([storage.removeItem("a"), storage.setItem("c", "last")]);
};
