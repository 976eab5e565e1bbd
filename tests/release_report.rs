//! One report of a project's Rust test, store and check, and what a release requires of it.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::fs::{self, File};
use std::path::PathBuf;

use crashgate_gate::{Env, Gate, Result, Subject};
use support::{Ran, Sandbox};

const RUST_TEST: &str = "the_setting_is_kept";

const TABLES: &str = r#"
[store.value]
setup = "touch f"
read = "cat f"
ops.set = { run = "echo $to > t && sync t && mv t f && sync .", with.to = [1], removes = "." }
skip = ["faults", "fuzz", "locks"]
claim = "No crash loses the value."

[check.replace]
setup = "echo old > f"
run = "echo new > t && sync t && mv t f && sync ."
claim = "A replace is atomic."
"#;

struct Setting;

impl Subject for Setting {
    type Op = u8;
    type Store = PathBuf;
    type Model = Vec<u8>;

    fn open(env: &Env) -> Result<PathBuf> {
        Ok(env.path().to_owned())
    }

    fn apply(dir: &mut PathBuf, value: &u8) -> Result<()> {
        fs::write(dir.join("new"), [*value])?;
        File::open(dir.join("new"))?.sync_all()?;
        fs::rename(dir.join("new"), dir.join("value"))?;
        Ok(File::open(dir)?.sync_all()?)
    }

    fn step(model: &mut Vec<u8>, value: &u8) {
        *model = vec![*value];
    }

    fn observe(dir: &mut PathBuf) -> Result<Vec<u8>> {
        match fs::exists(dir.join("value"))? {
            true => Ok(fs::read(dir.join("value"))?),
            false => Ok(Vec::new()),
        }
    }
}

#[test]
fn the_setting_is_kept() {
    let gate = Gate::<Setting>::new().scale(0.05).history(5);
    gate.claim("The setting is kept.").run().assert_pass();
}

/// The test above is run again, as that of a project which also has a store and a check.
#[test]
fn one_report_of_a_test_a_store_and_a_check_passes_the_requirement() {
    let sandbox = Sandbox::new();
    sandbox.write("crashgate.toml", TABLES);
    sandbox.write("Cargo.toml", "[package]\nname = 'notes'\nversion = '1.4.0'");
    let script = "git init -q; git add .; git -c user.name=T -c user.email=t@example.org commit -qm 1; git rev-parse HEAD";
    let commit = Ran::of(sandbox.command("sh").args(["-ec", script])).stdout;
    let require = |file: &str, more: &str| {
        sandbox.run(&format!("report require {file} --commit {commit} {more}"))
    };

    let this_program = std::env::current_exe().unwrap();
    for shard in ["1", "2"] {
        let mut test = sandbox.command(this_program.to_str().unwrap());
        test.args([RUST_TEST, "--exact"])
            .env("CRASHGATE_SHARD", format!("{shard}/2"))
            .env("CRASHGATE_OUT", shard);
        Ran::of(&mut test).exits(0);
    }
    sandbox.run("verify --out store").exits(0);
    sandbox.run("check --out check").exits(0);

    let [first, second] = [1, 2].map(|shard| format!("{shard}/{RUST_TEST}/report.json"));
    require(&first, "").exits(2).says("a whole run");
    let merge = format!("report merge store/report.json check/report.json {first}");
    sandbox.run(&merge).exits(2).says("shard 2/2");
    sandbox
        .run(&format!("{merge} {second} --out release"))
        .exits(0);
    require("release/report.json", "").exits(0);
    require("release/report.json", "--profile ci")
        .exits(1)
        .says("its profile is quick");

    let page = String::from_utf8(sandbox.read("release/REPORT.md")).unwrap();
    let first_screen: String = page.lines().take(20).collect();
    for words in [
        "notes 1.4.0",
        "The setting is kept.",
        "No crash loses the value.",
        "A replace is atomic.",
    ] {
        assert!(first_screen.contains(words), "{words} is not in\n{page}");
    }
}
