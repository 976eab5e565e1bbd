// Tells crashgate's recorder which JavaScript stack is behind each call that changes a file.
//
// It wraps Node's binding, below `fs`, so the synchronous, callback and promise forms all pass through it. It
// opens no file, schedules no I/O and lets no error of its own out. The other end is node.rs.
"use strict";

const fs = require("fs");
const { findSourceMap } = require("module");
const { fileURLToPath } = require("url");

const ANNOUNCEMENTS = 2 ** 31 - 1;
const FRAMES_MAX = 32;
const OPENERS_MAX = 4096;
const CHANGING_FLAGS = fs.constants.O_CREAT | fs.constants.O_TRUNC | fs.constants.O_WRONLY | fs.constants.O_RDWR;
/**
 * The recorder's verb for the one system call that a function makes on its first argument.
 * @type {Record<string, string | undefined>}
 */
const VERBS = {
  open: "open", openFileHandle: "open", writeBuffer: "write", writeBuffers: "write", writeString: "write",
  ftruncate: "truncate", fsync: "fsync", fdatasync: "fdatasync", rename: "rename", link: "link",
  unlink: "remove", rmdir: "remove",
};
const OTHER_CHANGES = [
  "writeFileUtf8", "copyFile", "mkdir", "mkdtemp", "symlink", "chmod", "fchmod", "utimes", "futimes", "lutimes",
  "rmSync", "cpSyncCopyDir", "cpSyncOverrideFile",
];
/** These change nothing, but a library's chain of callbacks passes through them. */
const LINKS = ["close", "stat", "lstat", "fstat", "realpath", "readdir", "chown"];

/** @typedef {{file: string, line: number, column?: number, function?: string | null}} Call */

const { writeSync } = fs;
const { stringify } = JSON;
/** @type {Map<unknown, Call[]>} The stack that opened each descriptor, or made a stream for a path. */
const openers = new Map();
/** @type {Call[] | undefined} The stack of the request whose callback is running. */
let inherited;
let lastId = 0;

/**
 * @template T
 * @param {() => T} work
 */
function quietly(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** @param {object} message */
function announce(message) {
  quietly(() => writeSync(ANNOUNCEMENTS, stringify(message)));
}

/**
 * @param {NodeJS.CallSite} site
 * @returns {Call[]}
 */
function callAt(site) {
  const name = site.getFileName();
  const line = site.getLineNumber();
  if (!name || !line || name.startsWith("node:") || name === __filename) return [];
  /** @param {string} file */
  const pathOf = (file) => (file.startsWith("file:") ? fileURLToPath(file) : file);
  const column = site.getColumnNumber() || 1;
  const map = quietly(() => findSourceMap(name));
  const entry = map && map.findEntry(line - 1, column - 1);
  if (entry && "originalSource" in entry && entry.originalSource) {
    return [{ file: pathOf(entry.originalSource), line: entry.originalLine + 1, function: site.getFunctionName() }];
  }
  return [{ file: pathOf(name), line, column, function: site.getFunctionName() }];
}

/**
 * The stack now and, if none of it is the project's, that of whatever led here.
 * @param {unknown} file A descriptor or a path.
 * @returns {Call[]}
 */
function stackFor(file) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  let sites;
  try {
    Error.prepareStackTrace = (_, all) => all;
    Error.stackTraceLimit = FRAMES_MAX;
    sites = /** @type {NodeJS.CallSite[]} */ (/** @type {unknown} */ (new Error().stack));
  } finally {
    Error.prepareStackTrace = prepareStackTrace;
    Error.stackTraceLimit = stackTraceLimit;
  }
  const calls = sites.flatMap(callAt);
  /** @param {Call} call */
  const isOwn = (call) => !call.file.includes("/node_modules/");
  if (calls.some(isOwn)) return calls;
  const earlier = [...(inherited || []), ...(openers.get(file) || [])];
  return [...calls, ...earlier.filter(isOwn).slice(0, 1)];
}

/**
 * @param {unknown} file
 * @param {Call[]} calls
 */
function noteOpener(file, calls) {
  if (openers.size === OPENERS_MAX) openers.clear();
  openers.set(file, calls);
}

/**
 * Has a request's callback run with `calls` to inherit, after `onEnd` has seen its result.
 * @param {{oncomplete: Function}} request
 * @param {Call[]} calls
 * @param {(result: unknown) => void} onEnd
 */
function follow(request, calls, onEnd) {
  const { oncomplete } = request;
  request.oncomplete = function (/** @type {unknown[]} */ ...results) {
    onEnd(results[1]);
    return inheriting(calls, () => Reflect.apply(oncomplete, this, results));
  };
}

/**
 * @param {Call[]} calls
 * @param {() => unknown} callback
 */
function inheriting(calls, callback) {
  inherited = calls;
  try {
    return callback();
  } finally {
    inherited = undefined;
  }
}

/**
 * @param {any} binding
 * @param {string} name
 */
function wrap(binding, name) {
  const original = binding[name];
  if (typeof original !== "function") return;
  const verb = VERBS[name];
  binding[name] = function (/** @type {any[]} */ ...given) {
    const run = () => Reflect.apply(original, this, given);
    const [file, flags] = given;
    const request = given.find((it) => it instanceof binding.FSReqCallback && it.oncomplete);
    const isChange = verb === "open" ? flags & CHANGING_FLAGS : !LINKS.includes(name) && file !== ANNOUNCEMENTS;
    const calls = (isChange || request) && quietly(() => stackFor(file));
    if (!calls) return run();
    if (!isChange) {
      follow(request, calls, () => {});
      return run();
    }

    const id = ++lastId;
    const isPromised = given.includes(binding.kUsePromises);
    const operand = typeof file === "number" ? { descriptor: file } : { path: String(file) };
    announce({ id, verb, calls, pooled: isPromised || Boolean(request), ...operand });
    /** @param {any} [result] */
    const end = (result) => {
      announce({ id });
      if (verb === "open" && result) noteOpener(typeof result === "number" ? result : result.fd, calls);
    };
    if (request) follow(request, calls, end);
    let result;
    try {
      result = run();
      return result;
    } finally {
      if (result instanceof Promise) result.then(end, () => end());
      else if (!request) end(result);
    }
  };
}

/**
 * Since Node 26, `writeFile` opens, writes and closes in one job on the pool.
 * @param {any} binding
 */
function wrapWriteFileJob(binding) {
  const { prototype } = binding.WriteFileJob;
  const { run } = prototype;
  prototype.run = function (/** @type {unknown} */ path) {
    const calls = quietly(() => stackFor(path));
    if (!calls) return run.call(this, path);
    const id = ++lastId;
    announce({ id, calls, pooled: true, path: String(path) });
    /** @type {any} */
    const job = this;
    const { ondone } = job;
    job.ondone = function (/** @type {unknown[]} */ ...results) {
      announce({ id });
      return inheriting(calls, () => Reflect.apply(ondone, this, results));
    };
    const refusal = run.call(this, path);
    if (refusal !== undefined) announce({ id });
    return refusal;
  };
}

function hideOurselves() {
  const ours = /^--require "[^"]*\/crashgate-hook\.cjs"( |$)/.exec(process.env.NODE_OPTIONS || "");
  if (ours && ours[1]) process.env.NODE_OPTIONS = ours.input.slice(ours[0].length);
  else if (ours) delete process.env.NODE_OPTIONS;
  delete require.cache[__filename];
}

/** The way to the binding is deprecated, and must not say so on the program's stderr. */
function findBinding() {
  const host = /** @type {any} */ (process);
  if (host.noDeprecation) return host.binding("fs");
  host.noDeprecation = true;
  try {
    return host.binding("fs");
  } finally {
    delete host.noDeprecation;
  }
}

quietly(hideOurselves);
quietly(() => {
  const binding = findBinding();
  for (const name of [...Object.keys(VERBS), ...OTHER_CHANGES, ...LINKS]) wrap(binding, name);
  if (binding.WriteFileJob) wrapWriteFileJob(binding);
  // A stream opens its file on a later tick, when the stack that made it is gone.
  const { createWriteStream } = fs;
  fs.createWriteStream = Object.defineProperty(
    /** @type {typeof createWriteStream} */ (path, options) => {
      quietly(() => noteOpener(path, stackFor(path)));
      return createWriteStream(path, options);
    },
    "name",
    { value: createWriteStream.name },
  );
});
announce({ id: 0 });
