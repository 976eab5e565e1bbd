// Runs in a project that has installed the npm package.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { check, CheckError, verify } from "crashgate";

const OLD = { setup: "echo old > f", read: "cat f" };
const UNSYNCED = "echo new > t; mv t f";

/** @param {import("crashgate").Options} options */
async function failureOf(options) {
  const error = await check(options).then(
    () => assert.fail("it passed"),
    (/** @type {unknown} */ error) => error,
  );
  assert.ok(error instanceof CheckError);
  return error;
}

test("a safe program passes, and gets its variables", async () => {
  const run = ["sh", "-ec", 'echo "${TEXT?}" > t; sync t; mv t f'];
  const report = await check({ ...OLD, run, env: { TEXT: "new" }, allow: ["undone"], ignorePath: ["*.log"], faults: false });
  assert.equal(report.verdict, "pass");
});

test("a finding rejects with its fix, and is kept", async () => {
  const { message, report } = await failureOf({ ...OLD, run: UNSYNCED, fs: ["kill", "ext4"] });
  assert.match(message, /fix: fsync t between/);
  assert.equal(report?.findings[0].kind, "corrupt");
  assert.ok(existsSync(report.findings[0].folder));
});

test("no verdict is no pass", async () => {
  const { report } = await failureOf({ ...OLD, run: "exit 3" });
  assert.equal(report?.verdict, "incomplete");
});

test("a wrong option is named, and brings no earlier report", async () => {
  await check({ ...OLD, run: UNSYNCED, fs: ["kill"], out: "out" });
  assert.equal(JSON.parse(readFileSync("out/report.json", "utf8")).verdict, "pass");
  const { message, report } = await failureOf({ ...OLD, run: UNSYNCED, maxTime: "soon", out: "out" });
  assert.match(message, /--max-time/);
  assert.equal(report, undefined);
});

test("a function stands for a command, whether it is imported or written here", async () => {
  writeFileSync("app.mjs", 'import fs from "node:fs";\nexport const read = () => fs.readFileSync("f");');
  const { read } = await import(pathToFileURL("app.mjs").href);
  assert.equal((await check({ ...OLD, read, run: UNSYNCED, fs: ["kill"] })).verdict, "pass");
  const { report } = await failureOf({
    ...OLD,
    read,
    async run() {
      require("node:fs").writeFileSync("f", "new");
    },
    fs: ["kill"],
  });
  assert.equal(report?.findings[0].kind, "corrupt");
});

test("a store of functions is held against its model, and its crashes are found", async () => {
  /** @type {import("crashgate").Store} */
  const store = {
    setup: "echo a > f",
    read: () => require("node:fs").readFileSync("f"),
    ops: {
      set: {
        run: ({ to }) => require("node:fs").writeFileSync("f", `${to}\n`),
        with: { to: ["a", "b"] },
        expect: ({ to }) => `${to}\n`,
      },
    },
  };
  assert.equal((await verify({ ...store, suite: ["model"] })).verdict, "pass");
  await assert.rejects(verify({ ...store, suite: ["crash"], fs: ["kill"] }), /killed after its call `truncate f/);
});
