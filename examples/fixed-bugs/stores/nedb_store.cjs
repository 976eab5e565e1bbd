// The ordinary commands of NeDB, each on a newly loaded database.

const { promisify } = require("node:util");
const Datastore = require("nedb");
const { show, text } = require("./records.cjs");

/**
 * @param {any} db
 * @param {string} method
 * @param {unknown[]} args
 */
const call = (db, method, ...args) => promisify(db[method]).apply(db, args);

async function opened() {
  const db = new Datastore({ filename: "db" });
  await call(db, "loadDatabase");
  return db;
}

/**
 * @param {any} db
 * @param {string} key
 * @param {string} value
 */
const upsert = (db, key, value) => call(db, "update", { _id: key }, { _id: key, value }, { upsert: true });

exports.read = async () => {
  /** @type {{ _id: string, value: string }[]} */
  const rows = await call(await opened(), "find", {});
  return show(rows.map((row) => [row._id, row.value]));
};

/** @param {{ key: string, value: string }} values */
exports.set = async ({ key, value }) => void (await upsert(await opened(), key, text(value)));

/** @param {{ key: string }} values */
exports.remove = async ({ key }) => void (await call(await opened(), "remove", { _id: key }, {}));

exports.insertMany = async () => {
  const db = await opened();
  await call(db, "remove", { _id: { $in: ["c", "d"] } }, { multi: true });
  await call(db, "insert", [
    { _id: "c", value: "many" },
    { _id: "d", value: "many" },
  ]);
};

exports.updateAll = async () => void (await call(await opened(), "update", {}, { $set: { value: "updated" } }, { multi: true }));

exports.index = async () => void (await call(await opened(), "ensureIndex", { fieldName: "value" }));

/** A compaction has no callback, but the count is queued behind it. */
exports.compact = async () => {
  const db = await opened();
  db.persistence.compactDatafile();
  await call(db, "count", {});
};

exports.session = async () => {
  const db = await opened();
  await upsert(db, "c", "first");
  db.persistence.compactDatafile();
  await Promise.all([call(db, "remove", { _id: "a" }, {}), upsert(db, "c", "last")]);
};
