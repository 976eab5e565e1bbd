// Runs `call:FILE:FUNCTION` for crashgate. Its arguments are FILE, FUNCTION and the words.
//
// mod.rs, beside this file, describes the three modes and what a checkpoint is.
"use strict";

const fs = require("node:fs");
const { pathToFileURL } = require("node:url");
const util = require("node:util");
/** @type {any} Its loader has no documented hooks in Node 18 and 20. */
const Module = require("node:module");

const ADDON = 3;
const VALUES = 5;
/** Node compiles a function when it is first called, and speeds it up once it has been called a few times. */
const WARMING_ROUNDS = 12;
const IDLE_TURNS_MAX = 1000;

const [file, name, ...words] = process.argv.slice(1);
const isProbing = take("CRASHGATE_PROBE") !== undefined;
let forkAt = take("CRASHGATE_FORK_AT");
const hook = take("CRASHGATE_HOOK");
const valueNames = process.env.CRASHGATE_VALUES?.split(" ") ?? [];
take("CRASHGATE_RUNNER");
process.argv = [process.execPath, file, ...words];
process.execArgv = [];
let descriptors = 0;
let isLoaded = false;
let hasReturned = false;
let idleTurns = 0;
let reseed = () => {};
/** @type {((code: number) => never) | undefined} Ends a copy. */
let leave;

/** @param {string} variable */
function take(variable) {
  const value = process.env[variable];
  delete process.env[variable];
  return value;
}

/** A copy would share the offset of an open file, and would wait in vain for work that is under way. */
function canBeCopied() {
  const isIdle = process.getActiveResourcesInfo().every((resource) => ["PipeWrap", "TTYWrap"].includes(resource));
  return isIdle && fs.readdirSync("/proc/self/fd").length === descriptors;
}

/** Ends the probe where the user's code first learns something that differs from one process to the next. */
function watchForUnrepeatable() {
  const look = () => {
    const frames = String(new Error().stack).split("\n").slice(1);
    const caller = frames.find((frame) => !/node:|\[eval\]|<anonymous>\)$/.test(frame));
    if (caller && (isLoaded || !caller.includes("/node_modules/"))) process.exit();
  };
  /** @type {ProxyHandler<any>} */
  const watcher = {
    apply: (target, self, given) => (look(), Reflect.apply(target, self, given)),
    construct: (target, given, kind) => (look(), Reflect.construct(target, given, kind)),
  };
  const crypto = require("node:crypto");
  /** @type {[any, string][]} */
  const sources = [[Date, "now"], [globalThis, "Date"], [Math, "random"], [crypto, "randomUUID"], [crypto, "randomBytes"]];
  for (const [owner, key] of sources) owner[key] = new Proxy(owner[key], watcher);
  const { pid } = process;
  Object.defineProperty(process, "pid", { get: () => (look(), pid) });
  process.on("worker", () => process.exit());
  // A child process is given its variables through here too.
  process.env = new Proxy(process.env, {
    get: (variables, key) => (valueNames.includes(String(key)) ? process.exit() : Reflect.get(variables, key)),
    set: (variables, key, value) => Reflect.set(variables, key, value),
  });
}

/** V8 seeds its generator once, so every copy would draw the same numbers. */
function makeRandomReseedable() {
  let state = Number(process.hrtime.bigint() % 0xffffffffn);
  reseed = () => (state ^= Math.imul(process.pid, 0x85ebca6b) ^ process.hrtime()[1]);
  const next = () => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    const again = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return (again ^ (again >>> 15)) >>> 0;
  };
  Math.random = () => (next() * 2 ** 21 + (next() >>> 11)) / 2 ** 53;
}

/** Runs what most functions need, so that no copy has to load and compile it. */
async function warmUp() {
  const sample = "/proc/self/comm";
  for (let round = 0; round < WARMING_ROUNDS; round++) {
    fs.readFileSync(sample, "utf8");
    await fs.promises.readFile(sample, "utf8");
    new console.Console(new (require("node:stream").PassThrough)()).log("%s", util.inspect([{ round }]), asJson(round));
    for (const stream of [process.stdout, process.stderr]) stream.write("");
    process.emit(/** @type {any} */ ("warming"));
    await new Promise(setImmediate);
  }
}

/**
 * Does for a copy what Node does when its loop has nothing left: see `end_if_idle` in addon.rs.
 * @param {number} isLast
 */
function onIdle(isLast) {
  try {
    if (isLast) process.exit();
    // V8's tasks for this thread, such as the steps of compiling WebAssembly, each take a turn and keep no loop alive.
    if (idleTurns++ < (hasReturned ? 1 : IDLE_TURNS_MAX)) return void setImmediate(() => {});
    idleTurns = 0;
    process.emit("beforeExit", Number(process.exitCode ?? 0));
  } catch (error) {
    fail(error);
  }
}

/**
 * Node's own way out waits for threads that a copy lacks. This must come before any import, since packages such as
 * signal-exit keep the functions that they find, and later put them back.
 */
function replaceWayOut() {
  const host = /** @type {any} */ (process);
  const { reallyExit } = host;
  host.reallyExit = (/** @type {number} */ code) => (leave ? leave(code) : reallyExit.call(host, code));
}

/** Makes a copy of this process for each request. Only the copies return. */
function serve() {
  const addon = { exports: /** @type {{fork(onIdle: (isLast: number) => void): number, leave(code: number): never}} */ ({}) };
  process.dlopen(addon, `/proc/self/fd/${ADDON}`);
  const { fork } = addon.exports;
  leave = addon.exports.leave;
  Object.defineProperty(process, "pid", { value: fork(onIdle) });
  reseed();
  const values = valueNames.length > 0 ? fs.readFileSync(VALUES, "utf8").split("\0") : [];
  valueNames.forEach((it, position) => (process.env[it] = values[position]));
  fs.closeSync(VALUES);
}

/** @param {string} checkpoint */
function reach(checkpoint) {
  // The probe sees the path of this call.
  if (isProbing && canBeCopied()) fs.existsSync(`/.crashgate/${checkpoint}`);
  if (checkpoint !== forkAt) return;
  forkAt = undefined;
  serve();
}

function makeImportsCheckpoints() {
  const { load } = Module.prototype;
  let count = 0;
  Module.prototype.load = function (/** @type {string} */ path) {
    load.call(this, path);
    reach(`import-${++count}`);
  };
}

/** @returns {(source: string, path: string) => string} Turns TypeScript into CommonJS, with the project's own compiler. */
function findCompiler() {
  const own = Module.createRequire(file);
  /** @param {string} wanted */
  const has = (wanted) => own.resolve.paths(wanted).some((/** @type {string} */ it) => fs.existsSync(`${it}/${wanted}`));
  const compiler = has("typescript") && own("typescript");
  if (compiler?.transpileModule) {
    const compilerOptions = { module: "commonjs", target: "es2022", esModuleInterop: true, inlineSourceMap: true };
    return (source, path) => compiler.transpileModule(source, { compilerOptions, fileName: path.replace(/\.mts$/, ".ts") }).outputText;
  }
  if (!has("esbuild")) throw new Error(`${process.version} cannot run ${file}; install typescript or esbuild beside it`);
  // Otherwise it keeps a thread and a process.
  process.env.ESBUILD_WORKER_THREADS = "0";
  const options = { loader: "ts", format: "cjs", target: `node${process.versions.node}`, sourcemap: "inline" };
  return (source, path) => own("esbuild").transformSync(source, { ...options, sourcefile: path }).code;
}

/** @returns {Promise<Record<string, any>>} */
async function load() {
  const isTypeScript = /\.[cm]?ts$/.test(file);
  if (!isTypeScript || /** @type {any} */ (process.features).typescript) return import(pathToFileURL(file).href);
  const compile = findCompiler();
  process.setSourceMapsEnabled(true);
  for (const extension of [".ts", ".mts", ".cts"]) {
    Module._extensions[extension] = (/** @type {any} */ module, /** @type {string} */ path) =>
      module._compile(compile(fs.readFileSync(path, "utf8"), path), path);
  }
  // TypeScript names a file by what it will be compiled to.
  const resolve = Module._resolveFilename;
  Module._resolveFilename = (/** @type {string} */ request, /** @type {unknown[]} */ ...rest) => {
    try {
      return resolve.call(Module, request, ...rest);
    } catch (error) {
      if (!/^\..*\.[cm]?js$/.test(request)) throw error;
      return resolve.call(Module, request.replace(/js$/, "ts"), ...rest);
    }
  };
  return Module.createRequire(file)(file);
}

/** JSON has no form for these, and would show a map or a set as empty. */
function asJson(/** @type {unknown} */ value) {
  return JSON.stringify(value, (_, it) => {
    if (typeof it === "bigint") return String(it);
    return it instanceof Map || it instanceof Set ? [...it] : it;
  });
}

/** @param {unknown} result */
function textOf(result) {
  if (typeof result === "string" || result instanceof Uint8Array) return result;
  if (Array.isArray(result)) return result.map((item) => `${asJson(item ?? null)}\n`).join("");
  return result === undefined ? "" : `${asJson(result)}\n`;
}

/** @param {unknown} error */
function fail(error) {
  console.error(error);
  process.exit(1);
}

async function call() {
  // `require` would first read the package.json of the data directory.
  if (hook) new Module(hook).load(hook);
  if (isProbing || forkAt) {
    await warmUp();
    makeRandomReseedable();
    replaceWayOut();
    makeImportsCheckpoints();
    descriptors = fs.readdirSync("/proc/self/fd").length;
  }
  reach("start");
  if (isProbing) watchForUnrepeatable();
  const exported = await load();
  if (isProbing || forkAt) await new Promise(setImmediate);
  reach("loaded");
  isLoaded = true;
  const candidates = [exported[name], exported.default?.[name], ...Object.values(exported).filter((it) => it?.name === name)];
  const wanted = candidates.find((it) => typeof it === "function");
  if (!wanted) return fail(`${file} exports no function ${name}`);
  const values = valueNames.length > 0 ? [Object.fromEntries(valueNames.map((it) => [it, process.env[it]]))] : [];
  const text = textOf(await wanted(...words, ...values));
  if (text.length > 0) process.stdout.write(text);
}

// Node would report such an error only after the exit, at which a copy is gone.
process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") === 1) fail(error);
});
process.on("beforeExit", () => hasReturned || fail(`the promise of ${name} never settles`));
call().then(() => (hasReturned = true), fail);
