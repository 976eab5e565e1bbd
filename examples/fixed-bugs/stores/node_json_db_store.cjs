// The ordinary commands of node-json-db, each on a new instance.

const { Config, JsonDB } = require("node-json-db");
const { leaves, show, text } = require("./records.cjs");

const opened = (saveOnPush = true) => new JsonDB(new Config("db", saveOnPush, false, "/"));

exports.read = async () => show(leaves(await opened().getData("/"), "/"));

/** @param {{ key: string, value: string }} values */
exports.push = ({ key, value }) => opened().push(`/${key}`, text(value));

/** @param {{ key: string }} values */
exports.remove = async ({ key }) => {
  const db = opened();
  if (await db.exists(`/${key}`)) await db.delete(`/${key}`);
};

exports.merge = () => opened().push("/b", { merged: "yes" }, false);

/** @param {{ n: string }} values */
exports.append = ({ n }) => opened().push("/list[]", `item${n}`);

exports.shift = async () => {
  const db = opened();
  if (await db.exists("/list[0]")) await db.delete("/list[0]");
};

exports.batch = async () => {
  const db = opened(false);
  await db.push("/c", "many");
  await db.delete("/a");
  await db.save();
};

exports.overlap = async () => {
  const db = opened();
  await Promise.all([db.push("/a", "the first of two"), db.push("/c", "second")]);
};
