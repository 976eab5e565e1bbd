//! `crashgate verify` on stores that a `crashgate.toml` describes.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use serde_json::Value;
use support::{Ran, Sandbox};

/// Replaces `f` with standard input, safely against a crash.
const SAVE: &str = "cat > t; sync t; mv t f; sync .";

/// A project whose store is the file `f`, with these lines in its table.
fn project(table: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("save.sh", format!("set -e; {SAVE}"));
    let start = "[store.s]\nsetup = 'touch f'\nread = 'cat f'";
    sandbox.write("crashgate.toml", format!("{start}\n{table}\n"));
    sandbox
}

fn report(sandbox: &Sandbox, folder: &str) -> Value {
    serde_json::from_slice(&sandbox.read(&format!("{folder}/report.json"))).unwrap()
}

const SAFE_SET: &str =
    "ops.set = { run = 'echo $to | sh save.sh', with.to = [1, 2], removes = '.' }";
const SET_IN_PLACE: &str = "ops.set = { run = 'sh set.sh', with.to = [1, 2], removes = '.' }";

#[test]
fn a_small_safe_store_is_closed_and_its_shards_add_up() {
    let sandbox = project(SAFE_SET);
    let run = |more: &str| sandbox.run(&format!("verify --suite model,crash --fs kill {more}"));
    run("--out whole").exits(0).says("Closed");
    run("--out 1 --shard 1/2 --jobs 1").exits(0);
    run("--out 2 --shard 2/2").exits(0);
    sandbox
        .run("report merge 1/report.json")
        .exits(2)
        .says("shard 2/2 is missing");
    sandbox
        .run("report merge 1/report.json 2/report.json --out merged")
        .exits(0);
    let [whole, merged] = ["whole", "merged"].map(|folder| report(&sandbox, folder));
    assert_eq!(whole["explored"][0]["closed"], true);
    assert_eq!(whole["explored"], merged["explored"]);
    sandbox
        .run("report require merged/report.json --commit 0")
        .exits(1)
        .says("only some of its suites");
}

#[test]
fn a_finding_is_replayed_on_todays_program_and_can_be_known() {
    let sandbox = project(SET_IN_PLACE);
    sandbox.write("set.sh", "echo $to > f");
    let crash = "verify --suite crash --fs kill";
    let found = sandbox.run(&format!("{crash} --out known")).exits(1);
    found
        .says("1) `to=1 sh set.sh`\n")
        .says("killed after its call `truncate f");
    sandbox
        .run(&format!("{crash} --baseline known/report.json"))
        .exits(0)
        .says("(known)");
    sandbox.run("replay known/findings/1").exits(1);
    sandbox.write("set.sh", format!("echo $to | {{ {SAVE}; }}"));
    sandbox.run("replay known/findings/1").exits(0);
}

#[test]
fn a_threshold_is_crossed_and_the_path_to_it_is_short() {
    let sandbox = project("ops.add = 'echo item$n >> f; test $n != 12 || sed -i 1d f'");
    let found = sandbox.run("verify --suite model").exits(1);
    found
        .says("12 times")
        .says("loses `item1`")
        .says("ops.add.removes = \"^item[0-9]+\"");
}

#[test]
fn only_what_was_never_durable_may_be_undone() {
    let verify = |run: &str| {
        let table = format!(
            "allow = ['undone']\nops.set = {{ run = '{run}', with.to = [1, 2], removes = '.' }}"
        );
        project(&table).run("verify --suite crash --fs xfs")
    };
    verify("echo $to > t; sync t; mv t f").exits(0);
    // The empty file is an earlier result too, but the value that it replaces had been durable.
    verify("echo $to > t; mv t f; sync f .")
        .exits(1)
        .says("corrupt");
}

#[test]
fn an_ignored_error_and_a_lost_update_are_found() {
    let add = |script: &str| {
        let sandbox = project("ops.add = { run = 'sh add.sh', with.key = ['a', 'b'] }");
        sandbox.write("add.sh", script);
        sandbox
    };
    let careless = add("set -e; (cat f; echo $key) | sort -u > t; mv t f");
    careless
        .run("verify --suite faults --fs kill")
        .exits(1)
        .says("goes unreported");
    let unlocked = add("set -e; echo $key | sort -u - f > t$key; mv t$key f");
    unlocked
        .run("verify --suite locks")
        .exits(1)
        .says("at the same time");
}

/// Notes in a JSON Lines file. `encode` turns the text into a line.
fn notes(encode: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let program = format!(
        r#"
import json, os
def add(text):
    line = {encode} + "\n"
    if line not in open("f", encoding="utf-8").read():
        os.write(os.open("f", os.O_WRONLY | os.O_APPEND), line.encode())
def read():
    lines = open("f", encoding="utf-8").read().split("\n")[:-1]
    return "".join(json.dumps(it) + "\n" for it in sorted(set(map(json.loads, lines))))
def tidy():
    lines = sorted(set(open("f", encoding="utf-8").read().splitlines()))
    open("f", "w", encoding="utf-8").writelines(it + "\n" for it in lines)
"#
    );
    sandbox.write("notes.py", program);
    let table = "[store.s]\nsetup = 'touch f'\nread = 'call:notes.py:read'\nallow = ['undone']\n\
        ops.add = { run = 'call:notes.py:add', with.text = ['a', 'two words'] }";
    sandbox.write("crashgate.toml", format!("{table}\n{more}"));
    sandbox
}

#[test]
fn odd_values_show_what_the_listed_ones_do_not() {
    let fuzz = "verify --suite fuzz --fs kill";
    let unescaped = notes(r#"'"' + text + '"'"#, "");
    let found = unescaped.run(fuzz).exits(1);
    found.says("given a value with quotes, add leaves files that cannot be read");
    unescaped.run("replay crashgate-out/findings/1").exits(1);

    notes(r"json.dumps(text.replace('\n', '').partition('#')[0])", "")
        .run(fuzz)
        .exits(1)
        .says("given a value with a line break, the read does not show what was stored")
        .says("given a value with a `#`, the read does not show");
    let tidy = "ops.tidy = { run = 'call:notes.py:tidy', unchanged = true }";
    notes("json.dumps(text, ensure_ascii=False)", tidy)
        .run(fuzz)
        .exits(1)
        .says("a Unicode line separator, after tidy");
}

#[test]
fn each_value_that_goes_wrong_is_one_finding() {
    let verify = |filter: &str| {
        let run = format!("echo $key $to | {filter} > t; mv t f");
        let with = "with.key = ['a', 'b'], with.to = ['x', 'y', 'z']";
        let set = format!("ops.set = {{ run = '{run}', {with}, expect = 'echo $key $to' }}");
        let sandbox = project(&set);
        sandbox.run("verify --suite model --out o").exits(1);
        let report = report(&sandbox, "o");
        let findings = report["findings"].as_array().unwrap().iter();
        let before_name = |it: &Value| {
            let summary = it["summary"].as_str().unwrap();
            summary.split("set does not").next().unwrap().to_owned()
        };
        Vec::from_iter(findings.map(before_name))
    };
    assert_eq!(verify("tr xz XZ"), ["given to=x, ", "given to=z, "]);
    assert_eq!(verify("tr ab AB"), [""]);
}

#[test]
fn an_odd_value_may_be_refused_or_escaped_in_any_way() {
    let fuzz = "verify --suite fuzz --fs kill";
    let add = |script: &str| {
        let sandbox = project("ops.add = { run = 'sh add.sh', with.text = ['a', 'two words'] }");
        let save = format!("sort -u - f | {{ {SAVE}; }}");
        sandbox.write("add.sh", format!("set -e; {script} | {save}"));
        sandbox.run(fuzz)
    };
    add(r#"printf '%s\n' "$text" | sed 's/["\\]/&&/g'"#).exits(0);
    add(r#"case $text in *[!a-z\ ]*) exit 1; esac; echo "$text""#).exits(0);
    add(r#"printf '%s\n' "$text" | cut -d, -f1"#)
        .exits(1)
        .says("given a value with a comma");
}

#[test]
fn what_was_found_is_reported_though_the_time_runs_out() {
    // Only the second operation is slow, and it comes after the first has failed.
    let table = "max-time = '20s'\nops.a = 'echo a$n > f'\nops.b = 'sleep 0.2; echo b$n >> f'";
    let found = project(table).run("verify --suite model --jobs 1").exits(1);
    found.says("a takes a line away").says("cut short");
}

#[test]
fn an_empty_folder_of_settings_does_not_prevent_a_verdict() {
    let verify = |folder: &str| {
        let sandbox = Sandbox::new();
        let start = format!("test -d ~/{folder} || mkdir -p ~/{folder}");
        let set = format!("{{ run = '{start}; echo $to > f', with.to = [1, 2], removes = '.' }}");
        let table = format!("setup = 'touch f'\nread = '{start}; cat f'\nops.set = {set}");
        sandbox.write("crashgate.toml", format!("[store.s]\n{table}"));
        sandbox.run("verify --suite model")
    };
    verify(".config/app").exits(0);
    verify(".migrated")
        .exits(2)
        .says("outside the data directory");
}

#[test]
fn maintenance_and_claims_about_order_are_held_to_account() {
    let add = "ops.add = { run = 'grep -qx $key f || echo $key >> f', with.key = ['a', 'b'] }";
    let model = |more: &str| project(&format!("{add}\n{more}")).run("verify --suite model");
    model("").exits(0);
    model("any-order = true")
        .exits(1)
        .says("and, from the same start");
    model("ops.tidy = { run = 'sed -i 2d f', unchanged = true }")
        .exits(1)
        .says("after tidy");
    model("settle = 'test -e done && touch again || touch done'")
        .exits(1)
        .says("second settle changes again");
}

#[test]
fn a_table_that_could_not_fail_or_is_misspelt_gets_no_verdict() {
    let refused = |table: &str| -> Ran { project(table).run("verify").exits(2) };
    refused("ops.idle = 'touch other'").says("no operation ever changes the read");
    refused(&format!("{SAFE_SET}\nops.typo = 'no-such-program'")).says("fails wherever it is run");
    refused("ops.tidy = { run = 'true', unchagned = true }")
        .says("unchagned")
        .says("line 4");
    refused(&format!("{SAFE_SET}\nack = 'saved'")).says("`ack` is no key of a store");
    refused("").says("needs an operation");
}

#[test]
fn a_read_that_prints_the_time_is_shown_its_ignore() {
    let sandbox = project("");
    let table = format!("[store.s]\nsetup = 'touch f'\nread = 'cat f; date +now=%N'\n{SAFE_SET}\n");
    sandbox.write("crashgate.toml", table.replace("'.'", "'^[12]'"));
    sandbox
        .run("verify --suite model")
        .exits(2)
        .says("such as ignore = 'now=");
}

#[test]
fn init_writes_a_table_once_and_defaults_and_profiles_apply() {
    let sandbox = Sandbox::new();
    sandbox.run("init").exits(0);
    sandbox.run("verify --list").exits(0).says("app");
    sandbox.run("init").exits(2).says("exists");

    let tables = "[defaults]\nenv.TEXT = 'new'\nsetup = 'echo old > f'\nfs = ['kill']\n[profile.night]\nfs = ['xfs']\n\
                  [check.a]\nclaim = 'It stays.'\nrun = 'echo ${TEXT?} > t; mv t f'\n";
    sandbox.write("crashgate.toml", tables);
    sandbox.run("check").exits(0);
    assert!(
        String::from_utf8_lossy(&sandbox.read("crashgate-out/REPORT.md")).contains("It stays.")
    );
    sandbox.run("check --profile night").exits(1);
    sandbox
        .run("check --profile day")
        .exits(2)
        .says("[profile.day]");
}

/// Runs a store of functions, whose `add` appends `$to` to `f` if it is not there, and whose `model` does so to its input.
fn verify_functions(file: &str, files: &[(&str, &str)], more: &str) -> Ran {
    let sandbox = project(&format!(
        "allow = ['undone']\n\
         ops.add = {{ run = 'call:{file}:add', with.to = ['a', 'é b'], expect = 'call:{file}:model' }}"
    ));
    for (name, text) in files {
        sandbox.write(name, text);
    }
    sandbox.run(&format!("verify --fs kill {more}"))
}

#[test]
fn copies_of_a_function_get_their_own_values_and_input() {
    // The package knows which process has imported it. A new process would add a line that the model lacks.
    let python = |top: &str| {
        let app = format!(
            "import os, sys, first\n{top}\nimport decimal\n\
             joined = lambda text, to: text if to in text else text + to + '\\n'\n\
             def model(to): return joined(given(), value(to))\n\
             def add(to):\n    text = joined(open('f').read(), value(to))\n    \
             open('f', 'w').write(text + 'anew' * (first.id == os.getpid()))"
        );
        let package = "import os; id = os.getpid()";
        let sets_path =
            format!("import sys; sys.path.append(__file__[:-6] + 'site-packages')\n{app}");
        let files = [("app.py", &*sets_path), ("site-packages/first.py", package)];
        verify_functions("app.py", &files, "--suite model").exits(0);
    };
    python("value = str; given = sys.stdin.read");
    python(
        "early = os.environ['to']; value = lambda _: early; text = sys.stdin.read(); given = lambda: text",
    );

    let node = |top: &str| {
        let app = format!(
            "const fs = require('fs'), first = require('first');\n{top}\nrequire('./later.cjs');\n\
             const joined = (text, to) => (text.includes(to) ? text : `${{text}}${{to}}\\n`);\n\
             exports.model = ({{ to }}) => joined(given(), value(to));\n\
             exports.add = ({{ to }}) => fs.writeFileSync('f', \
             joined(fs.readFileSync('f', 'utf8'), value(to)) + (first.id === process.pid ? 'anew' : ''));"
        );
        let files = [
            ("app.cjs", &*app),
            ("later.cjs", ""),
            ("node_modules/first/index.js", "exports.id = process.pid;"),
        ];
        verify_functions("app.cjs", &files, "--suite model").exits(0);
    };
    node("const value = String, given = () => fs.readFileSync(0, 'utf8');");
    node(
        "const { to } = process.env, value = () => to, text = fs.readFileSync('/dev/stdin', 'utf8'), given = () => text;",
    );
}

#[test]
fn what_a_package_writes_as_python_ends_is_crashed_too() {
    let package = "class Saver:\n    \
                   def __del__(self, open=open):\n        \
                   if self.text:\n            with open('f', 'w') as file: file.write(self.text)\n\
                   saver = Saver(); saver.text = ''; saver.cycle = saver";
    let app = "import sys; sys.path.append(__file__[:-6] + 'site-packages')\nfrom late import saver\n\
               joined = lambda text, to: text if to in text else text + to + '\\n'\n\
               def model(to): return joined(sys.stdin.read(), to)\n\
               def add(to): saver.text = joined(open('f', 'rb').read().decode(), to)";
    let files = [("app.py", app), ("site-packages/late.py", package)];
    verify_functions("app.py", &files, "--suite model,crash")
        .exits(1)
        .says("model   ok")
        .says("f is truncated and rewritten in place");
}

#[test]
fn one_line_that_several_operations_reach_is_one_finding() {
    let sandbox = project(
        "ops.one = { run = 'call:app.py:one', removes = '.' }\n\
         ops.two = { run = 'call:app.py:two', removes = '.' }",
    );
    let app = "def save(text):\n    with open('f', 'w') as file: file.write(text)\n\
               def one(): save('1')\ndef two(): save('2')";
    sandbox.write("app.py", app);
    sandbox
        .run("verify --suite crash --fs kill --out o")
        .exits(1);
    assert_eq!(
        report(&sandbox, "o")["findings"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn one_line_that_writes_several_files_is_one_finding() {
    let sandbox = Sandbox::new();
    let table = "[store.s]\nsetup = 'echo old | tee one two'\nread = 'tail one two'\n\
        ops.set = { run = 'call:app.py:save', with.name = ['one', 'two'], removes = '.' }";
    sandbox.write("crashgate.toml", table);
    let app = "def save(name):\n    with open(name, 'w') as file: file.write('new\\n')";
    sandbox.write("app.py", app);
    let crash = "verify --suite crash --fs kill --out o";
    sandbox.run(crash).exits(1).says("rewritten in place");
    let findings = &report(&sandbox, "o")["findings"];
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings}");
}

/// No run of this store leaves the files of an earlier one, so no power cut can be made twice.
#[test]
fn a_random_sequence_is_shrunk_though_the_program_writes_the_time() {
    let sandbox = Sandbox::new();
    let add = "(date +%N && sed 1d f && echo item$n) > t && { test $n -ge 5 || sync t; } && mv t f && sync .";
    let table = format!("[store.s]\nsetup = 'seq 2 > f'\nread = 'sed 1d f'\nops.add = '{add}'");
    sandbox.write("crashgate.toml", table);
    sandbox.run("verify --suite fuzz --out o").exits(1);
    let report = report(&sandbox, "o");
    let findings = &report["checks"][0]["outcome"]["findings"];
    for finding in findings.as_array().unwrap() {
        let path = finding["path"].to_string();
        assert_eq!(path.matches("the power fails").count(), 1, "{path}");
        assert!(!path.contains("failed sync"), "{path}");
    }
}

/// The read's package looks for the operation's mark as it is imported, where no tracer would see a copy do so.
#[test]
fn an_import_that_looks_at_what_an_operation_left_outside_gives_no_verdict() {
    let sandbox = Sandbox::new();
    let app = "import os\nmark = os.path.expanduser('~/mark')\nseen = os.path.exists(mark)\nimport decimal\n\
               def read(): return os.listdir()\n\
               def add(): open(mark, 'w').write('x'); open('f', 'w').close()";
    sandbox.write("app.py", app);
    let table = "[store.s]\nread = 'call:app.py:read'\nops.add = 'call:app.py:add'";
    sandbox.write("crashgate.toml", table);
    sandbox
        .run("verify --suite model")
        .exits(2)
        .says("outside the data directory");
}

#[test]
fn a_power_cut_may_undo_a_part_of_an_operation_that_resumes() {
    let verify = |allowed: &str, more: &str| {
        let sandbox = Sandbox::new();
        let table = format!(
            "[store.s]\nread = 'ls'\nallow = [{allowed}]\nops.both = {{ run = ': >> a; : >> b'{more} }}"
        );
        sandbox.write("crashgate.toml", table);
        sandbox.run("verify --suite crash --fs ext4,posix")
    };
    verify("'undone'", ", resumes = true").exits(0);
    verify("", ", resumes = true").exits(1);
    verify("'undone'", "").exits(1);
}

#[test]
fn each_cause_in_one_crash_saves_the_files_that_show_it() {
    let sandbox = Sandbox::new();
    let table = r#"[store.s]
        setup = 'echo 0 > a; echo 0 > b'
        read = 'test -s a && test -s b && cat a'
        allow = ['undone']
        ops.set = { run = 'echo 1 > t; mv t a; echo 1 > b; sync b .', removes = '.' }"#;
    sandbox.write("crashgate.toml", table);
    sandbox
        .run("verify --suite crash --fs xfs")
        .exits(1)
        .says("1. corrupt: b is truncated")
        .says("2. corrupt: a can come back empty");
    for (number, emptied) in [(1, "b"), (2, "a")] {
        let saved = format!("crashgate-out/findings/{number}/crashed/{emptied}");
        assert_eq!(sandbox.read(&saved), b"", "{saved}");
    }
}
