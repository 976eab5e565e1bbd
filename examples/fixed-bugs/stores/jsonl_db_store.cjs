// The ordinary commands of jsonl-db, each between an open and a close.

const fs = require("node:fs");
const jsonl = require("@alcalzone/jsonl-db");
const { show, text } = require("./records.cjs");

const DB = jsonl.JsonlDB ?? jsonl.DB;

/** @param {(db: any) => unknown} work */
async function using(work) {
  // Only one process uses the database, so a lock that is there was left by a crash.
  fs.rmSync("db.jsonl.lock", { recursive: true, force: true });
  const db = new DB("db.jsonl");
  await db.open();
  try {
    await work(db);
  } finally {
    await db.close();
  }
}

exports.read = async () => {
  let records = "";
  await using((db) => (records = show(db.entries())));
  return records;
};

/** @param {{ key: string, value: string }} values */
exports.set = ({ key, value }) => using((db) => db.set(key, text(value)));

/** @param {{ key: string }} values */
exports.remove = ({ key }) => using((db) => db.delete(key));

exports.clear = () => using((db) => db.clear());

exports.importJson = () => using((db) => db.importJson({ a: "many", c: "more" }));

exports.compress = () => using((db) => db.compress());

exports.dump = () => using((db) => db.dump());

/** Writes before, during and after a compression. */
exports.session = () =>
  using(async (db) => {
    db.set("c", "first");
    const compressed = db.compress();
    db.delete("a");
    await compressed;
    db.set("c", "last");
  });
