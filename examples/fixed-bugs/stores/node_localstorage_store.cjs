// The ordinary commands of node-localstorage, each on a new instance.

const { LocalStorage } = require("node-localstorage");
const { show, text } = require("./records.cjs");

/** Where it senses `Proxy`, it turns on an experimental syntax that needs the `Proxy.create` of early Node. */
function opened() {
  const { Proxy } = globalThis;
  Object.assign(globalThis, { Proxy: undefined });
  try {
    return new LocalStorage("./scratch");
  } finally {
    Object.assign(globalThis, { Proxy });
  }
}

exports.read = () => {
  const storage = opened();
  const keys = Array.from({ length: storage.length }, (_, index) => storage.key(index));
  return show(keys.map((key) => [key, storage.getItem(key)]));
};

/** @param {{ key: string, value: string }} values */
exports.set = ({ key, value }) => void opened().setItem(key, text(value));

/** @param {{ key: string }} values */
exports.remove = ({ key }) => void opened().removeItem(key);

exports.clear = () => void opened().clear();

exports.session = () => {
  const storage = opened();
  storage.setItem("c", "first");
  storage.removeItem("a");
  storage.setItem("c", "last");
};
