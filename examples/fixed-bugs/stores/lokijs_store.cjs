// The ordinary commands of LokiJS, each between a load and a save with the default adapter.

const Loki = require("lokijs");
const { show, text } = require("./records.cjs");

/** @param {(done: (error?: unknown) => void) => void} start */
const finished = (start) => new Promise((resolve, reject) => start((error) => (error ? reject(error) : resolve(undefined))));

async function opened() {
  const db = new Loki("db.json");
  await finished((done) => db.loadDatabase({}, done));
  return db;
}

/** @param {any} db */
const save = (db) => finished((done) => db.saveDatabase(done));

/** @param {(items: any, db: any) => unknown} work */
async function change(work) {
  const db = await opened();
  await work(db.getCollection("items"), db);
  await save(db);
}

/**
 * @param {any} items
 * @param {string} key
 * @param {string} value
 */
function upsert(items, key, value) {
  const item = items.findOne({ key });
  if (item) items.update(Object.assign(item, { value }));
  else items.insert({ key, value });
}

exports.create = () => {
  const db = new Loki("db.json");
  db.addCollection("items", { unique: ["key"], indices: ["value"] });
  return save(db);
};

exports.read = async () => {
  /** @type {{ key: string, value: string }[]} */
  const items = (await opened()).getCollection("items").find();
  return show(items.map((item) => [item.key, item.value]));
};

/** @param {{ key: string, value: string }} values */
exports.set = ({ key, value }) => change((items) => upsert(items, key, text(value)));

/** @param {{ key: string }} values */
exports.remove = ({ key }) =>
  change((items) => {
    const item = items.findOne({ key });
    if (item) items.remove(item);
  });

exports.insertMany = () =>
  change((items) => {
    items.removeWhere({ key: { $in: ["c", "d"] } });
    items.insert([
      { key: "c", value: "many" },
      { key: "d", value: "many" },
    ]);
  });

exports.updateMany = () =>
  change((items) =>
    items
      .chain()
      .find({ value: "many" })
      .update((/** @type {{ value: string }} */ item) => Object.assign(item, { value: "updated" })),
  );

exports.clear = () => change((items) => items.clear());

exports.session = () =>
  change(async (items, db) => {
    upsert(items, "b", "first");
    await save(db);
    items.removeWhere({ key: "a" });
    upsert(items, "b", "last");
  });
