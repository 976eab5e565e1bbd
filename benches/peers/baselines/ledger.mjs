// The ledger's ingest and settle, for files with no damage: read, check, fold, write the days that change.

import fs from "node:fs";
import { join } from "node:path";
import { printSeconds, replace, sync } from "./shared.mjs";

/** @typedef {{identity: string, instant: number, day: number, file: string, call: Record<string, any>}} Entry */

const DAY_MS = 86_400_000;
const BILLED = ["input", "output", "cache_read", "cache_write"];
const COUNTS = [...BILLED, "cache_write_1h", "reasoning"];
const NAMES = ["key", "session_id", "repository_id", "at"];
const TEXTS = ["tool_version", "model", "cwd", "git_branch"];

/** @type {(day: number) => string} */
const fileOf = (day) => `${new Date(day * DAY_MS).toISOString().slice(0, 10)}.jsonl`;
/** @type {(a: string, b: string) => number} */
const order = (a, b) => Number(a > b) - Number(a < b);
/** @type {(entry: Entry) => number} */
const total = ({ call }) => BILLED.reduce((sum, name) => sum + call[name], 0);

/** @type {(text: string, file: string) => Entry[]} */
function parse(text, file) {
  return text.split("\n").filter(Boolean).map((line) => {
    const call = JSON.parse(line);
    const instant = Date.parse(call.at);
    const valid =
      !Number.isNaN(instant) &&
      ["claude-code", "codex"].includes(call.tool) &&
      ["main", "subagent", "advisor"].includes(call.agent) &&
      NAMES.every((name) => typeof call[name] === "string" && call[name] !== "") &&
      TEXTS.every((name) => call[name] === null || typeof call[name] === "string") &&
      COUNTS.every((name) => call[name] === null || (Number.isInteger(call[name]) && call[name] >= 0));
    if (!valid) throw new Error(`not a call: ${line}`);
    return { identity: `${call.tool}\0${call.key}`, instant, day: Math.floor(instant / DAY_MS), file, call };
  });
}

/** @type {(a: Entry, b: Entry) => boolean} */
const beats = (a, b) =>
  (total(b) - total(a) ||
    a.instant - b.instant ||
    order(a.call.session_id, b.call.session_id) ||
    order(JSON.stringify(a.call), JSON.stringify(b.call))) < 0;

/** @type {(dir: string, incoming: Entry[] | null) => void} With no incoming calls, a settle. */
function update(dir, incoming) {
  const listing = fs.readdirSync(dir);
  const window = (incoming ?? []).flatMap(({ day }) => [day - 1, day, day + 1].map(fileOf));
  const months = listing.filter(
    (name) => name.length === 13 && (!incoming || window.some((day) => day.startsWith(name.slice(0, 7)))),
  );
  const wanted = listing.filter(
    (name) => !incoming || window.includes(name) || months.some((month) => name.startsWith(month.slice(0, 7))),
  );
  const texts = new Map(wanted.map((name) => [name, fs.readFileSync(join(dir, name), "utf8")]));

  /** @type {Map<string, Entry>} */
  const winners = new Map();
  /** @type {Set<number>} */
  const changed = new Set();
  for (const entries of [...Array.from(texts, ([name, text]) => parse(text, name)), incoming ?? []]) {
    for (const entry of entries) {
      const holder = winners.get(entry.identity);
      if (!holder || beats(entry, holder)) winners.set(entry.identity, entry);
      if (holder) changed.add(holder.day);
      if (holder || !incoming || entry.file.length !== 16) changed.add(entry.day);
    }
  }
  /** @type {Map<number, Entry[]>} */
  const days = new Map(Array.from(changed, (day) => [day, []]));
  winners.forEach((entry) => days.get(entry.day)?.push(entry));
  for (const [day, entries] of days) {
    entries.sort((a, b) => a.instant - b.instant || order(a.identity, b.identity));
    const text = entries.map(({ call }) => `${JSON.stringify(call)}\n`).join("");
    if (text !== texts.get(fileOf(day))) replace(join(dir, fileOf(day)), text);
  }
  sync(dir);
  months.forEach((month) => fs.unlinkSync(join(dir, month)));
  if (months.length > 0) sync(dir);
}

const [verb, dir] = process.argv.slice(2);
printSeconds(() => update(dir, verb === "ingest" ? parse(fs.readFileSync(0, "utf8"), "") : null));
