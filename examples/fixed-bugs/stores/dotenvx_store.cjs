// The ordinary commands of dotenvx. The read uses its library, and the rest run its command line in this process.

const fs = require("node:fs");
const path = require("node:path");
const dotenvx = require("@dotenvx/dotenvx");
const { show } = require("./records.cjs");

// Releases with `convert` store plain text by default, and their `encrypt` and `decrypt` are about another file.
const converts = "convert" in dotenvx;

/** @param {string[]} words */
function run(...words) {
  const folders = (process.env.PATH ?? "").split(path.delimiter);
  const program = folders.map((folder) => path.join(folder, "dotenvx")).find((file) => fs.existsSync(file));
  if (!program) throw new Error("dotenvx is not on PATH");
  process.argv = [process.execPath, program, ...words];
  require(program);
}

exports.create = () => fs.writeFileSync(".env", '# Development settings\nHELLO=World\nHELLO_URL="https://example.org/?a=1"\n');

exports.read = () => {
  const { parsed } = dotenvx.config({ processEnv: {}, quiet: true });
  return show(Object.entries(parsed ?? {}).filter(([key]) => key !== "DOTENV_PUBLIC_KEY"));
};

/** @param {{ key: string, value: string }} values */
exports.setPlain = ({ key, value }) => run("set", key, value, ...(converts ? [] : ["--plain"]));

/** @param {{ key: string, value: string }} values */
exports.setEncrypted = ({ key, value }) => run("set", key, value, "--encrypt");

exports.encrypt = () => run(converts ? "convert" : "encrypt");

exports.decrypt = () => {
  if (!converts) run("decrypt");
};
