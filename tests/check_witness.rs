//! The run under test is not its own witness: nothing that it does wrong is learnt as legal, or excused.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

/// A log of records, whose reader skips a line that does not end in a semicolon.
const LOG: [&str; 4] = [
    "--setup",
    ": > log",
    "--read",
    "grep -ax '.*;' log | grep -av '[^ -~]'; true",
];
const ACK: [&str; 2] = ["--ack", "^ok"];
const ITEMS: [&str; 2] = ["--ack", r"^ok (?<item>\w+)"];
const KILL: [&str; 2] = ["--fs", "kill"];
const SAVE: &str = "save() { echo $2 > t; sync t; mv t $1; sync .; };";

fn check(options: &[&[&str]], script: &str) -> Ran {
    Sandbox::new().check(&options.concat(), &format!("{SAVE} {script}"))
}

#[test]
fn acknowledgements_that_match_no_commit_give_no_verdict() {
    let in_batches = r"echo ok; printf '1;\n2;\n' >> log; sync log; echo ok";
    check(&[&LOG, &ACK], in_batches).exits(2).says("(?<item>");
    let two_files = ["--setup", "echo 9 > a; echo 0 > b", "--read", "cat a b"];
    check(&[&two_files, &ACK, &KILL], "save a 6; echo ok; save b 3")
        .exits(2)
        .says("still changes after the last acknowledgement");
}

#[test]
fn a_lost_commit_is_not_taken_for_the_next_one() {
    let spool = [
        "--setup",
        "echo none > f",
        "--read",
        "cat f",
        "--fs",
        "ext4",
    ];
    let run =
        |sync: &str| format!("echo job > t; sync t; mv t f; {sync}; echo ok; save f none; echo ok");
    check(&[&spool, &ACK], &run("sync .")).exits(0);
    check(&[&spool, &ACK], &run(":"))
        .exits(1)
        .says("commit 1 is lost");
}

#[test]
fn what_then_gives_at_an_acknowledgement_is_not_trusted() {
    let read = ["--read", "grep -sax '.;' log; true"];
    let then = [
        "--then",
        "test -e log && mkdir lock && echo '9;' >> log && rmdir lock",
    ];
    check(
        &[&read, &then, &ACK, &KILL],
        "mkdir lock; echo '1;' > log; echo ok; rmdir lock",
    )
    .exits(1)
    .says("after --then: it exits 1");
}

#[test]
fn allow_undone_excuses_only_what_was_never_durable() {
    let options: [&[&str]; 3] = [&LOG, &ACK, &["--allow", "undone", "--fs", "ext4"]];
    check(&options, "echo '1;' >> log; echo ok").exits(0);
    let sandbox = Sandbox::new();
    let compacts = "echo '1;' >> log; sync log; echo ok; cat log > t; mv t log";
    sandbox
        .check(&options.concat(), compacts)
        .exits(1)
        .says("had been on the disk");
    sandbox
        .run("replay crashgate-out/findings/1")
        .exits(1)
        .says("corrupt");
}

#[test]
fn a_named_item_is_promised_from_its_line_on() {
    let batch = r"printf 'a;\nb;\n' >> log; sync log;";
    check(&[&LOG, &ITEMS], &format!("{batch} echo ok a; echo ok b")).exits(0);
    let sandbox = Sandbox::new();
    sandbox
        .check(
            &[&LOG[..], &ITEMS].concat(),
            &format!("echo ok a; {batch} echo ok b"),
        )
        .exits(1)
        .says("read lacks `a`, which was acknowledged");
    sandbox
        .run("replay crashgate-out/findings/1")
        .exits(1)
        .says("lacks `a`");
    check(&[&LOG, &ITEMS], &format!("{batch} echo ok a; echo ok c"))
        .exits(1)
        .says("a whole run, with no crash, loses an item");
}

#[test]
fn a_named_item_does_not_excuse_old_values_or_other_damage() {
    let pair = [
        "--setup",
        "echo k old > f; echo other > g",
        "--read",
        "cat f g",
    ];
    let update = "echo k new > t; sync t; mv t f; sync .;";
    check(&[&pair, &ITEMS], &format!("{update} echo ok k")).exits(0);
    check(&[&pair, &ITEMS], &format!("echo ok k; {update}"))
        .exits(1)
        .says("not as it was acknowledged");
    check(
        &[&pair, &ITEMS, &KILL],
        &format!("{update} echo ok k; echo other > g"),
    )
    .exits(1)
    .says("lacks `other`");
    let twice = "cat f f > t; mv t f;";
    check(
        &[&pair, &ITEMS, &KILL],
        &format!("{twice} {update} echo ok k"),
    )
    .exits(1)
    .says("2 times");
}

#[test]
fn a_program_may_skip_a_failed_commit_or_stop_when_it_is_told_to() {
    let files = ["--read", "ls | grep -v t; true", "--faults", "--fs", "kill"];
    let skips = "for n in a b; do if mkdir $n; then echo ok $n; fi; done";
    check(&[&files, &ITEMS], skips).exits(0);
    check(&[&files, &ACK], &format!("{skips} && test -e a -a -e b"))
        .exits(2)
        .says("carried on after a failed commit");
    let stops = "trap 'exit 0' INT TERM; for n in a b; do mkdir $n; echo ok $n; done";
    check(&[&files, &ACK], stops).exits(0);
}

#[test]
fn a_run_that_breaks_the_read_is_a_finding_that_replays() {
    let sandbox = Sandbox::new();
    sandbox
        .check(&["--setup", "echo old > f", "--read", "cat f"], "rm f")
        .exits(1)
        .says("breaks the read");
    sandbox.run("replay crashgate-out/findings/1").exits(1);
}

#[test]
fn maintenance_may_write_nothing_if_it_has_looked() {
    let options = ["--setup", "echo old > f", "--read", "cat f", "--unchanged"];
    check(&[&options], "cat f")
        .exits(0)
        .says("the read stays the same");
    check(&[&options], "true")
        .exits(2)
        .says("nothing was written");
}

#[test]
fn every_check_says_what_the_run_did_to_the_read() {
    let options = ["--setup", "echo old > f", "--read", "cat f", "--fs", "kill"];
    check(
        &[&options, &ACK],
        "save f half; echo ok; save f new; echo ok",
    )
    .exits(0)
    .says("After the whole run, the read loses `old`, gains `new`.")
    .says("At commit 2, the read loses `half`.");
}

#[test]
fn each_oracle_must_be_able_to_fail_by_itself() {
    let read = ["--setup", "echo old > f", "--read", "cat f"];
    check(&[&read, &["--assert", "! test -e typo"]], "save f new")
        .exits(2)
        .says("--assert accepts");
    check(&[&read, &["--then", "echo more >> typo"]], "save f new")
        .exits(2)
        .says("--then changes nothing");
    check(
        &[&["--setup", "echo old > f", "--read", "ls f"]],
        "echo new > f",
    )
    .exits(2)
    .says("--read shows the same");
    check(
        &[&["--setup", "echo old > f", "--ignore-path", "f"]],
        "echo new > f",
    )
    .exits(2)
    .says("the comparison of bytes");
}

#[test]
fn a_reader_that_heals_is_proved_on_the_run_without_its_syncs() {
    let read = "grep -qsx done mark || cp log index; cat index";
    let options = [
        "--crashes",
        "1",
        "--unchanged",
        "--setup",
        "echo row > log",
        "--read",
        read,
    ];
    check(&[&options], "cp log index; sync index .; echo done > mark").exits(0);
}

#[test]
fn a_reader_that_destroys_what_it_opens_gives_no_verdict() {
    let options = ["--setup", "echo old > f", "--read", "cat f; : > f"];
    check(&[&options], "save f new")
        .exits(2)
        .says("--crashes 1");
    check(&[&options, &["--crashes", "1"]], "save f new").exits(0);
}

#[test]
fn what_a_server_does_after_its_last_reply_is_crashed() {
    let serve = "touch ~/up; until test -e ~/asked; do sleep 0.01; done; sleep 0.2; \
                 x=$(cat f); echo $x > f; exec sleep 600";
    let options = [
        "--setup",
        "echo old > f",
        "--read",
        "cat f",
        "--crashes",
        "1",
    ];
    let server = ["--serve", serve, "--ready", "test -e ~/up"];
    let signals = ["--ignore-path", "~/{up,asked}"];
    check(
        &[&options, &server, &signals, &KILL],
        "save f new; touch ~/asked",
    )
    .exits(1)
    .says("truncated and rewritten");
}

#[test]
fn a_removal_with_no_successor_must_be_durable() {
    check(
        &[&["--setup", "echo A > a; echo B > b"]],
        "rm a; sync .; rm b",
    )
    .exits(1)
    .says("b is as before");
}

#[test]
fn a_check_clears_old_reports_first_and_keeps_others_out_of_its_folder() {
    let sandbox = Sandbox::new();
    let old = [
        "--setup",
        "echo old > f; mkdir ro; touch ro/x; chmod 555 ro",
    ];
    sandbox.check(&old, "echo new > f").exits(1);
    let report = sandbox.path("crashgate-out/REPORT.md");
    let sees_none = format!("test ! -e '{}'; {SAVE} save f new", report.display());
    sandbox.check(&old, &sees_none).exits(0);

    let folder = std::fs::File::open(sandbox.path("crashgate-out")).unwrap();
    folder.lock().unwrap();
    sandbox
        .check(&["--out", "./crashgate-out"], "echo new > f")
        .exits(2)
        .says("in use by another run");
    assert!(report.exists());
}

#[test]
fn an_assert_that_holds_stands_for_no_commit() {
    let options = [
        "--fs",
        "kill",
        "--setup",
        "echo 0 > a",
        "--read",
        "cat a",
        "--ack",
        "saved",
    ];
    let two_commits = "echo 1 >> a; echo saved; echo 2 >> a; sync a; echo saved";
    check(&[&options, &["--assert", "grep -q 0 a"]], two_commits).exits(0);
}

#[test]
fn a_next_write_that_makes_a_removed_file_again_is_seen_to_matter() {
    let options = [
        "--fs",
        "kill",
        "--crashes",
        "1",
        "--setup",
        "echo aa > a",
        "--then",
        "echo zz >> a",
    ];
    check(
        &[&options, &["--read", "grep -sx '[a-z][a-z]' a; true"]],
        "rm a",
    )
    .exits(0);
}
