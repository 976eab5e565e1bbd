//! Findings name the line behind each operation, and getting it changes nothing else.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crash_replay::Program;
use crash_replay::check::{Check, Step};
use serde_json::{Value, json};
use support::{Ran, Sandbox, read_json};

const SAVE_IN_C: &str = r#"#include <stdio.h>
static inline __attribute__((always_inline)) int publish(void) {
    return rename("t", "f");
}
__attribute__((noinline)) int save(void) {
    FILE *t = fopen("t", "w");
    fputs("new\n", t);
    fclose(t);
    return publish() != 0;
}
int main(void) { return save() ? 3 : 0; }
"#;

/// A folder with these files, in which `build` has run.
fn project(files: &[(&str, &str)], build: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, text) in files {
        sandbox.write(name, text);
    }
    // Compilers find their toolchain through the real HOME.
    let mut shell = Command::new("sh");
    Ran::of(shell.current_dir(sandbox.path("")).args(["-ec", build])).exits(0);
    sandbox
}

/// Checks a command that replaces `f` and forgets to sync. `@` stands for the project's folder.
fn check(sandbox: &Sandbox, options: &[&str], command: &str) -> Ran {
    let command = command.replace('@', "$CRASHGATE_ROOT/");
    let common = ["--setup", "echo old > f", "--fs", "xfs"];
    sandbox.check(&[&common, options].concat(), &format!("exec {command}"))
}

/// Asserts the places that the first finding shows: of the write, and of the rename.
#[track_caller]
fn assert_places(sandbox: &Sandbox, command: &str, places: [&str; 2]) -> Ran {
    let ran = check(sandbox, &[], command).exits(1);
    let shown = ran.stdout.lines().skip_while(|it| !it.starts_with("1. "));
    let shown = shown.filter_map(|line| line.strip_prefix("        "));
    assert_eq!(Vec::from_iter(shown.take(2)), places, "{}", ran.stdout);
    ran
}

#[test]
fn c_gives_lines_through_inlining_and_functions_without_debug_information() {
    let build = "cc -g -O2 save.c -o lines; cc -g -gz -O2 -static save.c -o packed; \
                 cc -O2 save.c -o symbols; cc -O2 -s save.c -o stripped";
    let sandbox = project(&[("save.c", SAVE_IN_C)], build);
    let lines = ["at save.c:8 in save", "at save.c:3 in publish"];
    assert_places(&sandbox, "@lines", lines).says("(save.c:8 and save.c:3): `fsync(fd)`");
    assert_places(&sandbox, "@packed", lines);
    assert_places(&sandbox, "@symbols", ["in save (symbols)"; 2]);
    let command = format!("by `{}`", sandbox.path("stripped").display());
    assert_places(&sandbox, "@stripped", [command.as_str(); 2]);
}

#[test]
fn rust_names_the_caller_of_its_standard_library() {
    let source = "fn main() {\nstd::fs::write(\"t\", \"new\").unwrap();\nstd::fs::rename(\"t\", \"f\").unwrap();\n}";
    let sandbox = project(&[("save.rs", source)], "rustc -g -O save.rs");
    let lines = ["at save.rs:2 in save::main", "at save.rs:3 in save::main"];
    assert_places(&sandbox, "@save", lines).says("`file.sync_all()?`");
}

#[test]
fn broken_debug_information_is_no_error() {
    let build =
        "cc -g save.c -o save; seq 999 > junk; objcopy --update-section .debug_info=junk save";
    let sandbox = project(&[("save.c", SAVE_IN_C)], build);
    assert_places(&sandbox, "@save", ["in save (save)"; 2]);
}

#[test]
fn a_shell_script_gives_its_commands() {
    let command = "sh -c 'echo new | tee t; mv t f'";
    assert_places(&Sandbox::new(), command, ["by `tee t`", "by `mv t f`"]).says("`sync t`");
}

#[test]
fn every_report_has_the_lines_and_is_as_private_as_the_source() {
    let source = SAVE_IN_C.replace("fclose(t);", "fclose(t); // <b>");
    let sandbox = project(&[("a b.c", &source)], "cc -g 'a b.c' -o save; chmod 755 ..");
    let report = check(&sandbox, &["--json"], "@save").exits(1).json();
    let sources = json!([
        {"file": "a b.c", "line": 8, "function": "save"},
        {"file": "a b.c", "line": 3, "function": "publish"},
    ]);
    assert_eq!(report["findings"][0]["sources"], sources);
    assert_eq!(
        report["checks"][0]["outcome"]["findings"][0]["sources"],
        sources
    );

    let sarif = read_json(&sandbox.path("crashgate-out/findings.sarif"));
    let result = &sarif["runs"][0]["results"][0];
    let place =
        |line: u32| json!({"artifactLocation": {"uri": "a%20b.c"}, "region": {"startLine": line}});
    assert_eq!(result["ruleId"], "corrupt");
    assert_eq!(result["locations"][0]["physicalLocation"], place(8));
    assert_eq!(result["relatedLocations"][0]["physicalLocation"], place(3));

    let page = sandbox.path("crashgate-out/report.html");
    let html = fs::read_to_string(&page).unwrap();
    assert!(
        html.contains("&gt;    8      fclose(t); // &lt;b&gt;"),
        "{html}"
    );
    let others_may_read = || page.metadata().unwrap().permissions().mode() & 0o004 != 0;
    assert!(others_may_read());
    fs::set_permissions(sandbox.path("a b.c"), Permissions::from_mode(0o600)).unwrap();
    check(&sandbox, &[], "@save").exits(1);
    assert!(!others_may_read());
}

#[test]
fn sarif_tells_no_verdict_from_no_finding() {
    let sandbox = Sandbox::new();
    let has_run = |code, script| -> Value {
        sandbox
            .check(&["--setup", "echo old > f"], script)
            .exits(code);
        let sarif = read_json(&sandbox.path("crashgate-out/findings.sarif"));
        assert_eq!(sarif["runs"][0]["results"], json!([]));
        sarif["runs"][0]["invocations"][0]["executionSuccessful"].clone()
    };
    assert_eq!(has_run(0, "echo new > t; sync t; mv t f; sync ."), true);
    assert_eq!(has_run(2, "false"), false);
}

#[test]
#[ignore = "needs g++"]
fn a_cpp_stream_gives_the_line_that_closes_it() {
    let source = "#include <filesystem>\n#include <fstream>\nint main() {\n\
                  std::ofstream t(\"t\"); t << \"new\"; t.close();\nstd::filesystem::rename(\"t\", \"f\");\n}";
    let sandbox = project(
        &[("save.cc", source)],
        "g++ -std=c++17 -g -O2 save.cc -o save",
    );
    assert_places(
        &sandbox,
        "@save",
        ["at save.cc:4 in main", "at save.cc:5 in main"],
    );
}

#[test]
#[ignore = "needs python3"]
fn python_gives_lines_in_threads_and_coroutines_and_then_the_library() {
    let store = "import asyncio, os, shelf\n\
                 def écrire():\n    shelf.put('t')\n\
                 async def save():\n    await asyncio.to_thread(écrire)\n    os.rename('t', 'f')\n\
                 asyncio.run(save())\n";
    let shelf = "def put(name):\n    with open(name, 'wb', 0) as f:\n        f.write(b'new')\n";
    let sandbox = project(
        &[("store.py", store), ("site-packages/shelf.py", shelf)],
        "",
    );
    let lines = [
        "at store.py:3 in écrire, through shelf.py:3 in put",
        "at store.py:6 in save",
    ];
    let command = "env PYTHONPATH=@site-packages python3 @store.py";
    assert_places(&sandbox, command, lines).says("os.fsync(f.fileno())");
}

#[test]
#[ignore = "needs python3"]
fn a_fault_names_the_call_that_it_struck() {
    let store = "import os\ntry: old = open('f').read()\nexcept OSError: old = ''\n\
                 with open('t', 'w') as t: t.write(old + 'new'); t.flush(); os.fsync(t.fileno())\n\
                 os.rename('t', 'f'); os.fsync(os.open('.', 0))\n";
    let sandbox = project(&[("store.py", store)], "");
    check(
        &sandbox,
        &["--faults", "--sample", "30"],
        "/usr/bin/python3 -SE @store.py",
    )
    .exits(1)
    .says("the fault strikes a call made at store.py:2");
}

#[test]
#[ignore = "needs node"]
fn node_gives_lines_for_each_way_to_call_it() {
    let ways = [
        ("fs.writeFileSync('t', 'new');", "fs.renameSync('t', 'f');"),
        (
            "await fs.promises.writeFile('t', 'new');",
            "await fs.promises.rename('t', 'f');",
        ),
        (
            "fs.promises.writeFile('t', 'new').then(() =>",
            "fs.promises.rename('t', 'f'));",
        ),
        (
            "fs.writeFile('t', 'new', () =>",
            "fs.rename('t', 'f', () => {}));",
        ),
        (
            "fs.createWriteStream('t').end('new', () =>",
            "fs.renameSync('t', 'f'));",
        ),
    ];
    for (write, rename) in ways {
        let source = format!("import fs from 'node:fs';\n{write}\n{rename}\n");
        let sandbox = project(&[("save.mjs", &source)], "");
        assert_places(
            &sandbox,
            "node @save.mjs",
            ["at save.mjs:2", "at save.mjs:3"],
        );
    }
}

#[test]
#[ignore = "needs node"]
fn node_follows_source_maps_whether_or_not_it_reads_them() {
    let compiled = "require('fs').writeFileSync('t', 'new');\nrequire('fs').renameSync('t', 'f');\n\
                    //# sourceMappingURL=save.js.map\n";
    let map =
        r#"{"version": 3, "sources": ["../src/save.ts"], "names": [], "mappings": "AAIA;AAEA"}"#;
    let sandbox = project(&[("dist/save.js", compiled), ("dist/save.js.map", map)], "");
    for node in ["node", "node --enable-source-maps"] {
        let lines = ["at src/save.ts:5", "at src/save.ts:7"];
        assert_places(&sandbox, &format!("{node} @dist/save.js"), lines);
    }
}

#[test]
#[ignore = "needs node"]
fn node_cannot_tell_that_it_is_hooked() {
    let program = "const fs = require('fs'); let seen;
        try { fs.unlinkSync('missing'); } catch (error) { seen = error.message; }
        const options = process.env.NODE_OPTIONS ?? null;
        fs.writeFileSync('f', JSON.stringify([seen, options, process.execArgv, Object.keys(require.cache), Error.stackTraceLimit]));";
    let sandbox = project(&[("save.js", program)], "");
    for (setup, environment) in [
        ("", "-u NODE_OPTIONS"),
        (
            "",
            "NODE_OPTIONS='--pending-deprecation --throw-deprecation'",
        ),
        (
            "",
            "NODE_OPTIONS='--experimental-permission --allow-fs-read=*.js --allow-fs-write=*'",
        ),
        ("echo '{' > package.json", "-u NODE_OPTIONS"),
    ] {
        let environment = environment.replace("*.js", sandbox.path("*").to_str().unwrap());
        let command = format!(
            "exec env {environment} node {}",
            sandbox.path("save.js").display()
        );
        let [with, without] = [true, false].map(|source_lines| {
            let check = Check::new(Program::shell(&command).env("HOME", sandbox.path("")));
            let check = check
                .setup(format!("echo old > f; {setup}"))
                .faults(true)
                .sample(2);
            let outcome = check.source_lines(source_lines).run().unwrap();
            let steps = Vec::from_iter(outcome.findings[0].steps.iter().map(Step::label));
            let written = outcome.cases[0].after.file("f").unwrap().to_vec();
            (
                steps,
                outcome.states,
                outcome.faults.unwrap().calls,
                written,
            )
        });
        assert_eq!(with, without, "{command}");
    }
}

#[test]
fn the_calls_of_a_race_have_lines() {
    let named = SAVE_IN_C.replace(r#"fputs("new\n", t)"#, r#"fputs(getenv("TEXT"), t)"#);
    let named = format!("#include <stdlib.h>\n{named}");
    let sandbox = project(&[("save.c", &named)], "cc -g -O2 -o save save.c");
    let save = |text| format!(r#"TEXT={text} exec "$CRASHGATE_ROOT/save""#);
    let rival = save("longer");
    let options = ["--read", "cat f; true", "--fs", "kill", "--race", &rival];
    sandbox
        .check(&options, &save("x"))
        .exits(1)
        .says("race: shared temporary name")
        .says("create t: at save.c:7 in save");
    let sarif = read_json(&sandbox.path("crashgate-out/findings.sarif"));
    let place = &sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(place["region"]["startLine"], 7, "{sarif}");
}
