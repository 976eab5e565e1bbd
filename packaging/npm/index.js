"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs/promises");
const os = require("node:os");
const path = require("node:path");
const { text } = require("node:stream/consumers");

/** @import { Options, Report } from "./index" */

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

/**
 * @param {[string, unknown]} option
 * @returns {string[]}
 */
function flags([name, value]) {
  const flag = "--" + name.replace(/[A-Z]/g, (capital) => "-" + capital.toLowerCase());
  const values = [value].flat().filter((it) => it !== undefined && it !== false);
  return values.map((it) => (it === true ? flag : `${flag}=${it}`));
}

/**
 * @param {Options} options
 * @returns {Promise<Report>}
 */
async function check({ run, cwd = ".", env, signal, out, ...options }) {
  const program = typeof run === "string" ? ["sh", "-c", run] : run;
  // With no program, the binary would run the checks of crashgate.toml.
  if (!program?.length) throw new TypeError("check needs `run`, the program");

  const folder = out ? path.resolve(cwd, out) : await fs.mkdtemp(path.join(os.tmpdir(), "crashgate-out-"));
  const reportFile = path.join(folder, "report.json");
  /** @type {Report | undefined} */
  let report;
  try {
    const child = spawn(BINARY, ["check", `--out=${folder}`, ...Object.entries(options).flatMap(flags), "--", ...program], {
      cwd,
      env: { ...process.env, ...env },
      signal,
      stdio: ["ignore", "pipe", "pipe"],
    });
    const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
    // A run that prints no result has written no report, and the file may be an earlier run's.
    if (stdout) report = JSON.parse(await fs.readFile(reportFile, "utf8"));
    if (code !== 0 || !report) throw new CheckError(`crashgate check did not pass\n${stdout}${stderr}`, report);
    process.stderr.write(stderr);
    return report;
  } finally {
    if (!out && !report?.findings.length) await fs.rm(folder, { recursive: true, force: true });
  }
}

exports.check = check;
exports.CheckError = CheckError;
