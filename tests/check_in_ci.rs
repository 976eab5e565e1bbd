//! `check` in someone else's CI: baselines, what the report says was run, and findings that travel.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::fs;

use crash_replay::check::Check;
use crash_replay::{Program, Verdict};
use support::{BINARY, Ran, Sandbox};

const OLD: [&str; 2] = ["--setup", "echo old > f; echo old > g"];
const SAFE: &str = "echo new > t; sync t; mv t f; sync .";
const UNSYNCED: &str = r#"t=$(mktemp -p . tXXXXXXXX); echo new > "$t"; mv "$t" f"#;

fn shell(sandbox: &Sandbox, script: &str) -> Ran {
    let mut command = sandbox.command("sh");
    Ran::of(command.args(["-ec", script]).env("CRASHGATE", BINARY))
}

fn markdown(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.read("crashgate-out/REPORT.md")).unwrap()
}

fn keep_as_baseline(sandbox: &Sandbox) {
    sandbox.write("known.json", sandbox.read("crashgate-out/report.json"));
}

#[test]
fn a_baseline_excuses_its_findings_and_no_others() {
    let sandbox = Sandbox::new();
    let options = [OLD, ["--baseline", "known.json"]].concat();
    sandbox.check(&options, SAFE).exits(2).says("known.json");
    sandbox.check(&OLD, UNSYNCED).exits(1);
    keep_as_baseline(&sandbox);

    let known = sandbox.check(&options, UNSYNCED).exits(0);
    known.says("(known)").says("the baseline has every finding");
    assert!(markdown(&sandbox).starts_with("# crashgate check: PASS (2 known findings)"));
    sandbox.check(&options, SAFE).exits(0).says("not seen now");

    let in_another_file = UNSYNCED.replace("\" f", "\" g");
    sandbox.check(&options, &in_another_file).exits(1);
    sandbox.check(&options, "echo new > f").exits(1);
    let cut_short = [&options[..], &["--max-states", "20"]].concat();
    assert_ne!(sandbox.check(&cut_short, UNSYNCED).code, 0);

    let own_report = [OLD, ["--baseline", "crashgate-out/report.json"]].concat();
    sandbox.check(&own_report, SAFE).exits(2).says("overwrite");
}

#[test]
fn a_known_finding_is_new_on_another_model_or_in_another_check() {
    let sandbox = Sandbox::new();
    let table = |name| format!("[check.{name}]\nsetup = '{}'\nrun = '{UNSYNCED}'\n", OLD[1]);
    sandbox.write("crashgate.toml", table("one"));
    sandbox.run("check --fs xfs").exits(1);
    keep_as_baseline(&sandbox);
    let config = [table("one"), table("two")].map(|it| it + "baseline = 'known.json'\n");
    sandbox.write("crashgate.toml", config.concat());

    shell(
        &sandbox,
        r#"mkdir sub; cd sub; "$CRASHGATE" check one --fs xfs"#,
    )
    .exits(0);
    sandbox.run("check one --fs xfs,btrfs").exits(1);
    sandbox.run("check two --fs xfs").exits(1);
}

#[test]
fn an_outcome_is_a_baseline_from_rust() {
    let sandbox = Sandbox::new();
    let check = || Check::new(Program::shell(UNSYNCED)).setup(OLD[1]);
    let first = check().run().unwrap();
    assert_eq!(first.verdict, Verdict::Fail);
    sandbox.write("known.json", serde_json::to_vec(&first).unwrap());
    let second = check().baseline(sandbox.path("known.json")).run().unwrap();
    second.assert_pass();
    assert_eq!(second.findings.len(), first.findings.len());
}

#[test]
fn the_report_says_what_was_run_and_what_was_not() {
    let sandbox = Sandbox::new();
    let commit =
        "git init -q; git -c user.name=T -c user.email=t@example.org commit -q --allow-empty -m 1";
    let commit = shell(&sandbox, &format!("{commit}; git rev-parse HEAD")).exits(0);
    let options = [
        "--read",
        "cat f",
        "--timeout",
        "20s",
        "--sample",
        "2",
        "--fs",
        "xfs",
    ];
    let long = "seq 9000 > t; sync t; mv t f; sync .";
    sandbox.check(&[&OLD[..], &options].concat(), long).exits(0);

    let page = markdown(&sandbox);
    assert!(
        page.starts_with("# crashgate check: PASS (sampled)"),
        "{page}"
    );
    let facts = [
        commit.stdout.trim(),
        env!("CARGO_PKG_VERSION"),
        "--read 'cat f'",
        "--timeout 20s",
        "--seed 0",
        "Commands ran on",
        "Not checked",
        "btrfs",
        "I/O errors",
    ];
    for fact in facts {
        assert!(page.contains(fact), "no {fact} in {page}");
    }
    sandbox.check(&OLD, SAFE).exits(0);
    assert!(markdown(&sandbox).starts_with("# crashgate check: PASS\n"));
}

/// The read needs all that an upload drops: a dotfile, a mode, a link and an empty folder.
#[test]
fn a_finding_replays_in_another_checkout_after_an_upload() {
    let sandbox = Sandbox::new();
    let reader = r#"test -x run && test -d empty && test -L link && cat "$1/.state""#;
    sandbox.write("runner/app/reader", reader);
    sandbox.write("runner/data/.state", "old\n");
    let find_and_upload = r#"
        mkdir runner/.git runner/data/empty; touch runner/data/run; chmod +x runner/data/run
        ln -s run runner/data/link
        cd runner/app
        "$CRASHGATE" check --dir ../data --read "sh \$CRASHGATE_ROOT/reader ${PWD%/app}/data" \
            -- sh -c 'echo new > .state' || test $? = 1
        cd ../..
        mv runner/app/crashgate-out/findings/1 download; mv runner mine
        find download -name '.*' -type f -delete -o -type l -delete -o -type d -empty -delete
        find download -type f -exec chmod 644 {} +"#;
    shell(&sandbox, find_and_upload).exits(0);

    let replay = r#"cd mine; "$CRASHGATE" replay ../download"#;
    let replayed = shell(&sandbox, &format!("{replay} --into ../broken")).exits(1);
    replayed.says("Reproduced").says("mine/app");
    assert!(sandbox.path("broken/empty").is_dir());
    sandbox.run("replay download --root mine/app").exits(1);

    sandbox.write("mine/app/reader", "grep . .state || echo old");
    shell(&sandbox, replay).exits(0);

    for content in fs::read_dir(sandbox.path("download/contents")).unwrap() {
        fs::write(content.unwrap().path(), "other").unwrap();
    }
    shell(&sandbox, replay).exits(2).says("has changed");
}

#[test]
fn a_rerun_says_whether_a_findings_cause_is_gone() {
    let sandbox = Sandbox::new();
    let table = "setup = 'echo old > f'\nread = 'cat f'\nallow = ['undone']";
    let checks =
        format!("[defaults]\n{table}\n[check.a]\nrun = '{SAFE}'\n[check.b]\nrun = 'sh save.sh'");
    sandbox.write("crashgate.toml", checks);
    sandbox.write("save.sh", UNSYNCED);
    sandbox.run("check --fs ext4").exits(1);
    let replay = |more: &str| sandbox.run(&format!("replay crashgate-out/findings/1 {more}"));
    replay("--rerun").exits(1).says("Reproduced");

    sandbox.write("save.sh", "echo new > f");
    replay("--rerun").exits(1).says("fails for another");
    sandbox.write("save.sh", "exit 3");
    replay("--rerun").exits(2).says("no verdict");
    sandbox.write("save.sh", SAFE);
    replay("--rerun").exits(0).says("no longer reproduces");
    replay("").exits(1);
}
