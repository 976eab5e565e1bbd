//! `call:FILE:FUNCTION`: what a function's result means, and that its verdict is that of a new process for each call.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::ops::Range;

use serde_json::Value;
use support::{BINARY, Ran, Sandbox};

const OLD: [&str; 4] = ["--fs", "kill", "--setup", "echo old > f"];
const SAFE: &str = "echo new > t; mv t f";

fn check(sandbox: &Sandbox, options: &[&str], program: &[&str]) -> Ran {
    // A version manager's launcher would take longer than all the rest.
    let path = format!("/usr/bin:{}", std::env::var("PATH").unwrap());
    let mut command = sandbox.command(BINARY);
    command
        .env("PATH", path)
        .arg("check")
        .args(OLD)
        .args(options);
    Ran::of(command.arg("--").args(program))
}

fn read(sandbox: &Sandbox, line: &str, script: &str) -> Ran {
    check(sandbox, &["--read", line], &["sh", "-c", script])
}

/// The pieces of which a reader in one language is made. `load()` gives the file's text, and `keep(text)` is a
/// package's cache of the last good text.
struct Language {
    app: &'static str,
    package: (&'static str, &'static str),
    head: &'static str,
    /// What the module does as it is loaded.
    tops: &'static [&'static str],
    /// The body of `read`, which may use `top`.
    bodies: &'static [&'static str],
    function: fn(&str) -> String,
    /// Calls the function with no help from crashgate.
    process: &'static str,
}

const PYTHON: Language = Language {
    app: "app.py",
    package: (
        "cache.py",
        "last = ''\ndef keep(text):\n    global last\n    last = text if text in ('old\\n', 'new\\n') else last\n    return last",
    ),
    head: "import atexit, builtins, functools, os, subprocess, sys, threading\nfrom cache import keep\nload = lambda: open('f').read()",
    tops: &[
        "top = load",
        "text = load(); top = lambda: text",
        "file = open('f'); import decimal; top = file.read",
        "size = os.path.getsize('f'); import decimal; top = lambda: str(size)",
        "names = os.listdir(); top = lambda: load() + str('g' in names)",
        "top = functools.cache(load); print('loading'); import decimal",
        "own = open(__file__); import decimal; top = lambda: own.read(3) + load()",
    ],
    bodies: &[
        "return top()",
        "return keep(top())",
        "builtins.seen = getattr(builtins, 'seen', '') or top(); return builtins.seen",
        "return os.environ.setdefault('SEEN', top())",
        "import fractions; return top() or 1 / 0",
        "return top() or sys.exit(3)",
        "atexit.register(lambda: print(top()))",
        "threading.Timer(0.001, lambda: print(top())).start()",
        "text = top(); os.chdir('/'); subprocess.Popen(['sleep', '9']); return text",
    ],
    function: |body| format!("def read(): {body}"),
    process: r#"PYTHONPATH=$CRASHGATE_ROOT python3 -B -c 'import app; print(app.read() or "", end="")'"#,
};

const NODE: Language = Language {
    app: "app.mjs",
    package: (
        "node_modules/cache/index.js",
        "let last = ''; exports.keep = (text) => (last = /^(old|new)\\n$/.test(text) ? text : last);",
    ),
    head: "import fs from 'fs'; import { spawn } from 'child_process'; import { keep } from 'cache';\n\
           const load = () => fs.readFileSync('f', 'utf8');",
    tops: &[
        "const top = load;",
        "const text = load(), top = () => text;",
        "const text = await fs.promises.readFile('f', 'utf8'), top = () => text;",
        "const file = fs.openSync('f'), top = () => fs.readFileSync(file, 'utf8');",
        "const has = fs.existsSync('g'), top = () => load() + has;",
        "let known; const top = () => (known ??= load()); console.log('loading');",
        "const own = fs.openSync(new URL(import.meta.url)), top = () => fs.readFileSync(own).length + load();",
    ],
    bodies: &[
        "return top()",
        "return keep(top())",
        "return (globalThis.seen ||= top())",
        "return (process.env.SEEN ||= top())",
        "await fs.promises.stat('.'); return top() || JSON.parse('')",
        "return top() || process.exit(3)",
        "process.on('exit', () => console.log(top()))",
        "setTimeout(() => console.log(top() || undefined.field), 1)",
        "const text = top(); process.chdir('/'); spawn('sleep', ['9'], { stdio: 'ignore' }).unref(); return text",
    ],
    function: |body| format!("export async function read() {{ {body} }}"),
    process: r#"node -e 'import(process.env.CRASHGATE_ROOT + "/app.mjs").then(it => it.read()).then(it => process.stdout.write(it ?? ""))'"#,
};

const WRITERS: [&str; 4] = [
    SAFE,
    "echo new > f",
    ": > g; echo new > t; mv t f; rm g",
    "echo half way > t; mv t f; echo newer > t; mv t f",
];

/// `FUNCTION_SEEDS=0..252` tries every program.
fn seeds() -> Range<usize> {
    let given = std::env::var("FUNCTION_SEEDS").unwrap_or("0..9".into());
    let (start, end) = given
        .split_once("..")
        .expect("FUNCTION_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

fn agrees_with_a_new_process(language: &Language) {
    let mut codes = Vec::new();
    for seed in seeds() {
        // The lengths have no common factor, so the seeds go through every combination.
        let top = language.tops[seed % language.tops.len()];
        let body = (language.function)(language.bodies[seed % language.bodies.len()]);
        let writer = WRITERS[seed % WRITERS.len()];
        let sandbox = Sandbox::new();
        sandbox.write(language.package.0, language.package.1);
        sandbox.write(language.app, format!("{}\n{top}\n{body}\n", language.head));
        let outcome = |line: &str| {
            let ran = check(&sandbox, &["--json", "--read", line], &["sh", "-c", writer]);
            let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_default();
            let findings = report["findings"].as_array().cloned().unwrap_or_default();
            let summaries = Vec::from_iter(findings.iter().map(|it| it["summary"].clone()));
            (
                ran.code,
                report["models"].clone(),
                report["effects"].clone(),
                summaries,
            )
        };
        let called = outcome(&format!("call:{}:read", language.app));
        assert_eq!(
            called,
            outcome(language.process),
            "seed {seed}: {top} | {body} | {writer}"
        );
        codes.push(called.0);
    }
    assert!(codes.contains(&0) && codes.contains(&1), "{codes:?}");
}

#[test]
#[ignore = "needs python3"]
fn a_python_function_agrees_with_a_new_process() {
    agrees_with_a_new_process(&PYTHON);
}

#[test]
#[ignore = "needs node"]
fn a_node_function_agrees_with_a_new_process() {
    agrees_with_a_new_process(&NODE);
}

/// Each call notes in a file which process loaded the package.
#[test]
#[ignore = "needs python3 and node"]
fn a_package_starts_a_few_times_however_many_states_there_are() {
    let sandbox = Sandbox::new();
    // A package may learn its process's id as it loads, and a copy inherits that.
    sandbox.write(
        "site-packages/slow.py",
        "import os, threading; pid = os.getpid()",
    );
    sandbox.write("node_modules/slow/index.js", "exports.pid = process.pid");
    let log = sandbox.path("log");
    sandbox.write(
        "app.py",
        format!(
            "import sys; sys.path.append(sys.path[0] + '/site-packages')\n\
             def read():\n    import slow\n    print(slow.pid, file=open({log:?}, 'a')); return open('f').read()"
        ),
    );
    sandbox.write(
        "app.cjs",
        format!(
            "const fs = require('fs'), slow = require('slow');\n\
             exports.read = () => (fs.appendFileSync({log:?}, slow.pid + '\\n'), fs.readFileSync('f'))"
        ),
    );
    for line in ["call:app.py:read", "call:app.cjs:read"] {
        sandbox.write("log", "");
        let options = [
            "--jobs=1",
            "--ack=saved",
            "--allow-write",
            log.to_str().unwrap(),
            "--read",
            line,
        ];
        let saves = "for i in $(seq 15); do echo $i > t; mv t f; echo saved; done";
        check(&sandbox, &options, &["sh", "-c", saves]).exits(0);
        let log = String::from_utf8(sandbox.read("log")).unwrap();
        let starts = std::collections::BTreeSet::from_iter(log.lines()).len();
        assert!(
            starts <= 6 && log.lines().count() > 40,
            "{line}: {starts} starts in {log}"
        );
    }
}

#[test]
#[ignore = "needs python3 and node"]
fn a_result_is_text_lines_of_json_or_json_and_the_words_are_arguments() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "my app.py",
        "def rows(*words): return [{'f': open('f').read()}, *words]\n\
         async def whole(): return {'f': {open('f').read()}}",
    );
    sandbox.write(
        "my app.js",
        "const f = () => require('fs').readFileSync('f', 'utf8');\n\
         module.exports = { rows: (...words) => [{ f: f() }, ...words], whole: async () => ({ f: new Set([f()]) }) }",
    );
    for file in ["'my app.py'", "'my app.js'"] {
        let shows = |call: &str, expected: &str| {
            let line = format!(
                "call:{file}:{call} | tr -d '\\n' | grep -Fx -e '{expected}' -e '{}'",
                expected.replace("old", "new")
            );
            check(&sandbox, &["--assert", &line], &["sh", "-c", SAFE]).exits(0);
        };
        shows("rows 'a b' $((1 + 1))", r#"{"f":"old\n"}"a b""2""#);
        shows("whole", r#"{"f":["old\n"]}"#);
        read(&sandbox, &format!("call:{file}:absent"), SAFE)
            .exits(2)
            .says("no function absent");
    }
}

#[test]
#[ignore = "needs python3"]
fn a_function_can_be_the_program_and_a_rival_and_is_replayed() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.py",
        "import os\ndef read(): return open('f').read()\n\
         def add(word):\n    text = read() + word\n    with open(word, 'w') as t: t.write(text)\n    os.rename(word, 'f')\n\
         def overwrite():\n    with open('f', 'w') as f: f.write('new')",
    );
    let options = ["--read", "call:app.py:read", "--race", "call:app.py:add b"];
    check(&sandbox, &options, &["call:app.py:add", "a"])
        .exits(1)
        .says("lost update")
        .says("at app.py:");
    check(&sandbox, &options[..2], &["call:app.py:overwrite"])
        .exits(1)
        .says("app.py:8");
    sandbox.run("replay crashgate-out/findings/1").exits(1);
}

#[test]
#[ignore = "needs python3"]
fn a_function_that_hangs_or_dies_in_one_state_is_a_finding() {
    let sandbox = Sandbox::new();
    for (ending, words) in [
        ("time.sleep(60)", "hangs"),
        ("os.kill(0, 9)", "dies of signal 9"),
    ] {
        sandbox.write(
            "app.py",
            format!("import os, time\ndef read(): return open('f').read() or {ending}"),
        );
        let options = ["--timeout", "2s", "--read", "call:app.py:read"];
        check(&sandbox, &options, &["sh", "-c", "echo new > f"])
            .exits(1)
            .says(words);
    }
}

/// Each of these readers learns of the state, or reports it, in a way that a careless copy would get wrong.
#[test]
#[ignore = "needs python3"]
fn a_copy_shares_no_memory_and_no_promise_and_runs_its_finalizers() {
    let sandbox = Sandbox::new();
    let readers = [
        "import mmap\nlast = mmap.mmap(-1, 4)\nimport decimal\n\
         def read():\n    if text := open('f', 'rb').read(): last[:] = text\n    return last[:]",
        "import sys\nclass Late:\n    def __del__(self): sys.stdout.write(self.text)\n\
         late = Late()\ndef read(): late.text = open('f').read()",
    ];
    for reader in readers {
        sandbox.write("app.py", reader);
        read(&sandbox, "call:app.py:read", SAFE).exits(0);
        read(&sandbox, "call:app.py:read", "echo new > f").exits(1);
    }
    sandbox.write(
        "app.py",
        "import os\nsaid = open(os.environ['CRASHGATE_STDOUT']).read()\nimport decimal\n\
         def holds(): assert not said or open('f').read() == 'new\\n'",
    );
    let options = ["--assert", "call:app.py:holds"];
    check(
        &sandbox,
        &options,
        &["sh", "-c", &format!("{SAFE}; echo saved")],
    )
    .exits(0);
    check(
        &sandbox,
        &options,
        &["sh", "-c", &format!("echo saved; {SAFE}")],
    )
    .exits(1);
}

#[test]
fn a_call_that_cannot_be_run_says_why() {
    let sandbox = Sandbox::new();
    read(&sandbox, "call:app.py", SAFE)
        .exits(2)
        .says("call:FILE:FUNCTION");
    read(&sandbox, "call:app.rb:read", SAFE)
        .exits(2)
        .says("must be Python, JavaScript or TypeScript");
    read(&sandbox, "call:app.py:read", SAFE)
        .exits(2)
        .says("there is no file");
}

/// Each of these leaves V8 a task: the first for a helper thread, which a copy lacks, and the second for the main one.
#[test]
fn a_copy_of_node_ends_after_a_full_collection_and_waits_for_webassembly() {
    let sandbox = Sandbox::new();
    let app = "exports.read = async () => {\n\
               const text = require('fs').readFileSync('f', 'utf8');\n\
               require('v8').setFlagsFromString('--expose-gc'); require('vm').runInNewContext('gc')();\n\
               await WebAssembly.instantiate(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0]));\n\
               process.once('beforeExit', () => setTimeout(() => process.stdout.write(text), 1)); }";
    sandbox.write("app.cjs", app);
    read(&sandbox, "call:app.cjs:read", SAFE).exits(0);
    read(&sandbox, "call:app.cjs:read", "echo new > f").exits(1);
}

#[test]
fn a_copy_of_node_ends_though_a_package_puts_back_the_way_out_that_it_found() {
    let sandbox = Sandbox::new();
    let package = "const { emit, reallyExit } = process;\n\
                   exports.restore = () => Object.assign(process, { emit, reallyExit });";
    let app = "const { restore } = require('keeper');\n\
               exports.read = () => (restore(), require('fs').readFileSync('f', 'utf8'));";
    sandbox.write("node_modules/keeper/index.js", package);
    sandbox.write("app.cjs", app);
    read(&sandbox, "call:app.cjs:read", SAFE).exits(0);
    read(&sandbox, "call:app.cjs:read", "echo new > f").exits(1);
}
