"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { mkdtempSync, writeFileSync } = require("node:fs");
const fs = require("node:fs/promises");
const inspector = require("node:inspector");
const os = require("node:os");
const path = require("node:path");
const { text } = require("node:stream/consumers");
const { fileURLToPath } = require("node:url");

/** @import { Options, Report, Store } from "./index" */

const BINARY = path.join(__dirname, "bin", `crashgate-${process.arch}`);

class CheckError extends Error {
  /**
   * @param {string} message
   * @param {Report} [report]
   */
  constructor(message, report) {
    super(message);
    this.name = "CheckError";
    this.report = report;
    // Test runners print an error's enumerable members, and the message says it all.
    Object.defineProperty(this, "report", { enumerable: false });
  }
}

/** @param {string} location */
function pathOf(location) {
  return location.startsWith("file:") ? fileURLToPath(location) : location;
}

/** The file that has called `check` or `verify`. */
function callingFile() {
  const { prepareStackTrace } = Error;
  Error.prepareStackTrace = (_, sites) => sites.map((site) => site.getFileName());
  const files = /** @type {(string | null)[]} */ (/** @type {unknown} */ (new Error().stack));
  Error.prepareStackTrace = prepareStackTrace;
  return pathOf(files.find((file) => file && file !== __filename) ?? "");
}

/**
 * The file that defines a function, or "". Only the inspector knows, and within one thread it answers at once.
 * @param {Function} command
 */
function definingFile(command) {
  const key = "crashgateCommand";
  const session = new inspector.Session();
  /** @type {Map<string, string>} */
  const scripts = new Map();
  /** @type {(method: string, parameters?: object) => any} */
  const ask = (method, parameters) => {
    let answer;
    session.post(method, parameters, (_, result) => (answer = result));
    return answer;
  };
  session.connect();
  Reflect.set(globalThis, key, command);
  try {
    session.on("Debugger.scriptParsed", ({ params }) => scripts.set(params.scriptId, params.url));
    ask("Debugger.enable");
    const { objectId } = ask("Runtime.evaluate", { expression: key }).result;
    /** @type {any[]} */
    const properties = (objectId && ask("Runtime.getProperties", { objectId }).internalProperties) || [];
    const location = properties.find((it) => it.name === "[[FunctionLocation]]");
    return pathOf(scripts.get(location?.value.value.scriptId) ?? "");
  } finally {
    Reflect.deleteProperty(globalThis, key);
    session.disconnect();
  }
}

/** Turns functions into `call:` lines. */
class Functions {
  caller = callingFile();
  /** @type {string | undefined} Holds the functions that were copied as text. */
  folder;
  count = 0;

  /**
   * @param {unknown} value A command, a list or a table that holds commands, or any other option.
   * @returns {unknown}
   */
  lines(value) {
    if (Array.isArray(value)) return value.map((it) => this.lines(it));
    if (typeof value === "object" && value) {
      return Object.fromEntries(Object.entries(value).map(([key, it]) => [key, this.lines(it)]));
    }
    if (typeof value !== "function") return value;
    const file = definingFile(value);
    // To import the calling file would be to run its tests again.
    const isImported = value.name && path.isAbsolute(file) && file !== this.caller;
    const target = isImported ? `${file}:${value.name}` : `${this.copy(value)}:command`;
    return `call:'${target.replaceAll("'", "'\\''")}'`;
  }

  /** @param {Function} command */
  copy(command) {
    const source = String(command);
    // A method's text is no expression by itself.
    const isMethod = /^(async\s+)?(?!(async|function)\b)[\w$]+\s*\(/.test(source);
    this.folder ??= mkdtempSync(path.join(os.tmpdir(), "crashgate-functions-"));
    const file = path.join(this.folder, `${++this.count}.cjs`);
    const from = JSON.stringify(path.resolve(this.caller || "index.js"));
    const expression = isMethod ? `Object.values({ ${source} })[0]` : source;
    writeFileSync(file, `require = require("node:module").createRequire(${from});\nexports.command = ${expression};\n`);
    return file;
  }
}

/** @param {string} name */
function inKebabCase(name) {
  return name.replace(/[A-Z]/g, (capital) => "-" + capital.toLowerCase());
}

/** @param {Record<string, unknown>} options */
function flags(options) {
  return Object.entries(options).flatMap(([name, value]) => {
    const flag = "--" + inKebabCase(name);
    const values = [value].flat().filter((it) => it !== undefined && it !== false);
    return values.map((it) => (it === true ? flag : `${flag}=${it}`));
  });
}

/**
 * @param {Options} options
 * @returns {Promise<Report>}
 */
async function check({ run, cwd, env, signal, out, ...options }) {
  const functions = new Functions();
  const program = typeof run === "string" || typeof run === "function" ? ["sh", "-c", String(functions.lines(run))] : run;
  // With no program, the binary would run the checks of crashgate.toml.
  if (!program?.length) throw new TypeError("check needs `run`, the program");
  const given = flags(/** @type {Record<string, unknown>} */ (functions.lines(options)));
  return execute("check", [...given, "--", ...program], functions, { cwd, env, signal, out });
}

/**
 * @param {Store} store
 * @returns {Promise<Report>}
 */
async function verify({ name = "store", profile, suite, shard, cwd, env, signal, out, ...keys }) {
  const functions = new Functions();
  const table = Object.entries(keys).map(([key, value]) => [inKebabCase(key), functions.lines(value)]);
  const given = flags({ store: JSON.stringify(Object.fromEntries(table)), profile, suite, shard });
  return execute("verify", [...given, "--", name], functions, { cwd, env, signal, out });
}

/**
 * @param {"check" | "verify"} command
 * @param {string[]} words
 * @param {Functions} functions
 * @param {Pick<Options, "cwd" | "env" | "signal" | "out">} place
 * @returns {Promise<Report>}
 */
async function execute(command, words, functions, { cwd = ".", env, signal, out }) {
  const folder = out ? path.resolve(cwd, out) : await fs.mkdtemp(path.join(os.tmpdir(), "crashgate-out-"));
  const reportFile = path.join(folder, "report.json");
  /** @type {Report | undefined} */
  let report;
  try {
    const child = spawn(BINARY, [command, `--out=${folder}`, ...words], {
      cwd,
      env: { ...process.env, ...env },
      signal,
      stdio: ["ignore", "pipe", "pipe"],
    });
    const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
    // A run that prints no result has written no report, and the file may be an earlier run's.
    if (stdout) report = JSON.parse(await fs.readFile(reportFile, "utf8"));
    if (code !== 0 || !report) throw new CheckError(`crashgate ${command} did not pass\n${stdout}${stderr}`, report);
    process.stderr.write(stderr);
    return report;
  } finally {
    // To replay a finding takes both.
    const unused = report?.findings.length ? [] : [functions.folder, !out && folder];
    for (const it of unused) if (it) await fs.rm(it, { recursive: true, force: true });
  }
}

exports.check = check;
exports.verify = verify;
exports.CheckError = CheckError;
