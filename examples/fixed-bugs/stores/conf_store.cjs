// The ordinary commands of conf, each on a new instance.

// The newer releases are ES modules.
const Conf = require("conf").default ?? require("conf");
const { leaves, show, text } = require("./records.cjs");

const opened = () => new Conf({ cwd: process.cwd(), projectName: "app" });

exports.read = () => show(leaves(opened().store, "."));

/** @param {{ key: string, value: string }} values */
exports.set = ({ key, value }) => void opened().set(key, text(value));

exports.setMany = () => void opened().set({ a: "many", c: "more" });

/** @param {{ key: string }} values */
exports.remove = ({ key }) => void opened().delete(key);

exports.replace = () => {
  opened().store = { hello: "world" };
};

exports.clear = () => void opened().clear();

exports.session = () => {
  const config = opened();
  config.set("c", "first");
  config.delete("a");
  config.set("c", "last");
};
