//! Programs that commit many times, maintenance, and searches that are cut short.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

/// A log of numbers, whose reader skips a line that does not end in a semicolon.
const LOG: [&str; 4] = [
    "--setup",
    ": > log",
    "--read",
    "grep -ax '[0-9]*;' log; true",
];
const ACK: [&str; 2] = ["--ack", "^ok"];

fn check(options: &[&str], script: &str) -> Ran {
    Sandbox::new().check(&[&LOG, options].concat(), script)
}

/// `count` appends, each acknowledged, and each synced but for the one numbered `unsynced`.
fn commits(count: usize, unsynced: usize) -> String {
    format!(
        r#"for n in $(seq {count}); do echo "$n;" >> log; [ $n = {unsynced} ] || sync log; echo ok; done"#
    )
}

#[test]
fn each_acknowledged_commit_must_last() {
    check(&ACK, &commits(5, 0))
        .exits(0)
        .says("5 commits")
        .says("all tried");
    check(&ACK, &commits(5, 3))
        .exits(1)
        .says("read shows the data of commit 2, so commit 3 is lost")
        .says("no state fails");
}

#[test]
fn a_sync_that_a_loop_lacks_is_found_in_every_turn() {
    check(
        &[&ACK[..], &["--fs", "ext4-journal"]].concat(),
        r#"for n in $(seq 20); do echo "$n;" >> log; echo ok; done"#,
    )
    .exits(1)
    .says("and 12 more syncs of the same kind")
    .says("no state fails");
}

#[test]
fn a_state_between_two_commits_is_corrupt() {
    let two_records = r#"echo "1;" >> log; sync log; echo "2;" >> log; sync log; echo ok"#;
    check(&ACK, two_records)
        .exits(1)
        .says("corrupt")
        .says("commit record");
}

#[test]
fn an_acknowledgement_before_its_write_is_a_finding_that_replays() {
    let sandbox = Sandbox::new();
    let early = r#"echo "1;" >> log; sync log; echo ok; echo ok; echo "2;" >> log; sync log"#;
    sandbox
        .check(&[&LOG[..], &ACK, &["--allow", "undone"]].concat(), early)
        .exits(1)
        .says("commit 2 is acknowledged before it is written");
    sandbox.run("replay crashgate-out/findings/1").exits(1);
}

#[test]
fn a_saved_finding_knows_the_results_in_between() {
    let sandbox = Sandbox::new();
    sandbox
        .check(&[&LOG[..], &ACK].concat(), &commits(4, 3))
        .exits(1);
    sandbox
        .run("replay crashgate-out/findings/1")
        .exits(1)
        .says("undone")
        .says("commit 3 is lost");
}

#[test]
fn an_acknowledgement_counts_once_however_it_is_printed() {
    let in_pieces =
        r#"echo "1;" >> log; sync log; printf o; printf k; printf ', done\r\nnot ok\n'"#;
    check(&ACK, in_pieces).exits(0).says("1 commit ");
    check(&["--ack", "never"], in_pieces)
        .exits(2)
        .says("matches --ack");
    Sandbox::new()
        .check(&ACK, in_pieces)
        .exits(2)
        .says("--ack needs --read");
}

#[test]
fn a_program_that_commits_in_steps_is_told_about_ack() {
    check(&[], &commits(2, 0)).exits(1).says("with --ack");
}

#[test]
fn then_follows_whichever_commit_a_state_shows() {
    let glued = ["--then", r#"echo "9;" >> log"#];
    let on_its_own_line = ["--then", r#"printf '\n9;\n' >> log"#];
    check(&[ACK, glued].concat(), &commits(2, 0))
        .exits(1)
        .says("after --then");
    let one_crash = ["--crashes", "1"];
    check(&[ACK, on_its_own_line, one_crash].concat(), &commits(2, 0)).exits(0);
}

#[test]
fn a_then_that_restores_the_old_data_undoes_nothing() {
    let save = |text: &str| format!("echo {text} > t; sync t; mv t f; sync .");
    let then = save("old");
    let options = [
        "--setup",
        "echo old > f",
        "--read",
        "cat f",
        "--then",
        &then,
    ];
    Sandbox::new().check(&options, &save("new")).exits(0);
}

#[test]
fn a_finding_quotes_the_line_that_differs() {
    let options = ["--setup", "echo old > f", "--read", "cat f", "--fs", "kill"];
    let program = "for text in half new; do echo $text > t; mv t f; done";
    Sandbox::new()
        .check(&options, program)
        .exits(1)
        .says("read prints `half` in place of `new`");
}

#[test]
fn a_lock_that_is_held_at_each_acknowledgement_is_still_stale_after_a_crash() {
    let options = [ACK, ["--then", "mkdir lock"], ["--fs", "kill"]].concat();
    let program = r#"echo "1;" >> log; sync log; mkdir lock; echo ok; rmdir lock"#;
    check(&options, program)
        .exits(1)
        .says("after --then: it exits 1");
}

#[test]
fn a_right_read_does_not_excuse_a_server_that_dies() {
    // The read prints the right data, and then kills the server if it finds `busy`. The server gives its id only when
    // asked, since a file that it always left in the home folder would be part of the state.
    let serve = "until test -e ~/asked; do sleep 0.01; done; echo $$ > ~/id; exec sleep 600";
    let read = "cat f; test -e busy || exit 0; touch ~/asked; until test -s ~/id; do sleep 0.01; done; \
                while kill $(cat ~/id); do sleep 0.01; done";
    let options = [
        ["--fs", "kill"],
        ["--setup", "echo old > f"],
        ["--serve", serve],
        ["--ready", "true"],
        ["--read", read],
    ]
    .concat();
    let save = "echo new > t; mv t f";
    Sandbox::new().check(&options, save).exits(0);

    Sandbox::new()
        .check(&options, &format!("mkdir busy; {save}; rmdir busy"))
        .exits(1)
        .says("the server dies of signal 15");

    // Only a first crash leaves `t`, so only a second one can leave `busy`.
    let then = ["--then", "if test -e t; then mkdir busy; rmdir busy; fi"];
    Sandbox::new()
        .check(&[&options[..], &then].concat(), save)
        .exits(1)
        .says("in the restart after a kill")
        .says("the server dies of signal 15");
}

#[test]
fn then_works_with_assert_which_sees_what_it_prints() {
    let kept = r#"while read n; do grep -qax "$n;" log || exit 1; done < "$CRASHGATE_STDOUT""#;
    let with = |then: &str| {
        let options = ["--setup", ": > log", "--assert", kept, "--then", then];
        Sandbox::new().check(&options, r#"echo "1;" >> log; sync log; echo 1"#)
    };
    with(r#"echo "9;" >> log; echo 9"#)
        .exits(1)
        .says("after --then");
    with(r#"printf '\n9;\n' >> log; echo 9"#).exits(0);
}

#[test]
fn lines_that_maintenance_loses_beyond_the_fifth_are_counted() {
    let options = ["--setup", "seq 8 > f", "--read", "cat f", "--unchanged"];
    Sandbox::new()
        .check(&options, "head -n 1 f > t; sync t; mv t f; sync .")
        .exits(1)
        .says("read loses `2`, `3`, `4`, `5`, `6`, 2 more");
}

#[test]
fn maintenance_must_leave_the_read_unchanged() {
    let options = ["--setup", "printf 'b\na\nb\n' > f", "--read", "sort -u f"];
    let rewrite = |filter: &str| format!("{filter} f > t; sync t; mv t f; sync .");
    let unchanged = [&options[..], &["--unchanged"]].concat();
    let sandbox = Sandbox::new();
    sandbox
        .check(&options, &rewrite("sort -u"))
        .exits(0)
        .says("--unchanged");
    sandbox.check(&unchanged, &rewrite("sort -u")).exits(0);
    sandbox
        .check(&unchanged, &rewrite("head -n 1"))
        .exits(1)
        .says("read loses `a`");
    sandbox
        .run("replay crashgate-out/findings/1")
        .exits(1)
        .says("loses `a`");
}

#[test]
fn a_small_budget_is_spread_over_the_whole_run() {
    let limited = [&ACK[..], &["--max-states", "120"]].concat();
    check(&limited, &commits(40, 38))
        .exits(1)
        .says("commit 38 is lost");
    check(&limited, &commits(40, 0)).exits(2).says("cut short");
}

/// The read hangs on one kind of state, so the time runs out however fast the machine is.
#[test]
fn a_search_that_runs_out_of_time_keeps_its_findings() {
    let run = |read: &str, script: &str| {
        let options = [
            "--setup",
            "echo old > f",
            "--jobs",
            "1",
            "--timeout",
            "1h",
            "--max-time",
            "5s",
        ];
        Sandbox::new().check(&[&options[..], &["--read", read]].concat(), script)
    };
    let hangs_on_a_torn_file =
        |name: &str| format!(r#"[ "$(cat {name} 2> /dev/null)" != ne ] || sleep 3600; cat f"#);
    run(&hangs_on_a_torn_file("f"), "echo new > t; mv t f")
        .exits(1)
        .says("1. corrupt")
        .says("cut short");
    run(
        &hangs_on_a_torn_file("t"),
        "echo new > t; sync t; mv t f; sync .",
    )
    .exits(2)
    .says("No verdict");
}
