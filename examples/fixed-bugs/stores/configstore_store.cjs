// The ordinary commands of configstore, each on a new instance. The table points XDG_CONFIG_HOME at the data.

// The newer releases are ES modules.
const Configstore = require("configstore").default ?? require("configstore");
const { show, text } = require("./records.cjs");

const opened = () => new Configstore("app");

exports.read = () => show(Object.entries(opened().all));

/** @param {{ key: string, value: string }} values */
exports.set = ({ key, value }) => void opened().set(key, text(value));

/** @param {{ key: string }} values */
exports.remove = ({ key }) => void opened().del(key);

exports.replace = () => {
  opened().all = { hello: "world" };
};

exports.clear = () => void opened().clear();

exports.session = () => {
  const config = opened();
  config.set("c", "first");
  config.del("a");
  config.set("c", "last");
};
