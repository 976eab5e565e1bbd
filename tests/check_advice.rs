//! Advice is part of the verdict: it can be followed, and following it loses nothing.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::Sandbox;

/// The terminal output of a check that fails.
fn finding(options: &[&str], script: &str) -> String {
    Sandbox::new().check(options, script).exits(1).stdout
}

#[test]
fn a_log_is_told_to_cut_its_tail_and_a_page_file_to_write_an_intent() {
    let of_log = finding(&["--setup", "seq 99 > log"], "echo 100 >> log; sync log");
    assert!(
        of_log.contains("suggested fix:") && of_log.contains("torn tail"),
        "{of_log}"
    );
    let overwrite = "dd if=/dev/zero of=pages bs=1k count=1 conv=notrunc,fsync";
    let of_pages = finding(&["--setup", "seq 9999 > pages"], overwrite);
    assert!(of_pages.contains("write an intent first"), "{of_pages}");
    assert!(!(of_log + &of_pages).contains("rename"));
}

/// zip renames its archive and then sets its mode. The finding said "z.zip can reach the disk before ziq7whS0".
#[test]
fn a_renamed_file_is_not_said_to_overtake_its_temporary_name() {
    let options = ["--setup", "echo old > f", "--read", "cat f", "--fs", "xfs"];
    let found = finding(&options, "echo new > tmp; rm f; mv tmp f; chmod 600 f");
    let mut summaries = found.lines().filter(|line| line.contains(". corrupt: "));
    assert!(summaries.clone().count() > 1, "{found}");
    assert!(summaries.all(|line| !line.contains("tmp")), "{found}");
}

#[test]
fn a_tear_inside_a_character_is_said() {
    let options = [
        "--setup",
        "echo a > log",
        "--assert",
        r"tr -d '\0\377' < log | iconv -f utf8 -t utf16",
    ];
    assert!(finding(&options, "echo é >> log; sync log").contains("inside a UTF-8 character"));
}

#[test]
fn growing_a_new_file_destroys_nothing() {
    let options = [
        "--setup",
        ": > other",
        "--assert",
        "[ -e other ] && { [ ! -s f ] || grep -q x f; }",
    ];
    let text = finding(&options, "truncate -s 9 f; printf x 1<> f; sync f .");
    assert!(
        text.contains("under its final name") && !text.contains("destroys"),
        "{text}"
    );
}

#[test]
fn work_after_the_exit_hides_no_other_cause() {
    let options = ["--setup", "echo old > f", "--read", "cat f"];
    let text = finding(
        &options,
        "(while [ -e /proc/$$/cwd ]; do :; done; echo new > t; mv t f; sync .) &",
    );
    assert!(
        text.contains("fsync t") && text.contains("exits before f is written"),
        "{text}"
    );
}

#[test]
fn a_pass_with_a_torn_tail_in_place_suggests_then() {
    let options = ["--setup", "echo a. > log", "--read", r"grep -ax '.\.' log"];
    Sandbox::new()
        .check(&options, "echo b. >> log; sync log")
        .exits(0)
        .says("Add --then");
}

#[test]
#[ignore = "needs sqlite3"]
fn inside_sqlite_the_setting_is_the_fix_but_a_moved_database_needs_a_sync() {
    let options = [
        "--setup",
        "sqlite3 db 'create table t(n)'",
        "--read",
        "[ -e moved ] && sqlite3 moved 'select 1 from t union select 2' || sqlite3 db 'select * from t'",
        "--fs",
        "ext4-journal",
    ];
    let inside = finding(
        &options,
        "sqlite3 db 'pragma synchronous=full; insert into t values(1)'",
    );
    assert!(
        inside.contains("PRAGMA synchronous") && !inside.contains("fix: fsync"),
        "{inside}"
    );
    let moved = finding(&options, "mv db moved");
    assert!(
        moved.contains("fix: fsync .") && !moved.contains("PRAGMA"),
        "{moved}"
    );
}

/// Redis is known by the name of its log and by the commands in it. This one syncs as `appendfsync always` does.
#[test]
fn an_engine_is_not_told_to_turn_on_what_is_on() {
    let options = ["--read", "cat appendonly.aof; true", "--fs", "posix"];
    let synced = finding(&options, "echo '*1' >> appendonly.aof; sync appendonly.aof");
    assert!(
        synced.contains("redis-check-aof") && !synced.contains("appendfsync"),
        "{synced}"
    );
    let options = [
        "--setup",
        ": > appendonly.aof",
        "--read",
        "cat appendonly.aof",
        "--fs",
        "ext4-journal",
    ];
    let unsynced = finding(&options, "echo '*1' >> appendonly.aof");
    assert!(unsynced.contains("appendfsync always"), "{unsynced}");
    let of_the_user = finding(&options, "echo note >> appendonly.aof");
    assert!(!of_the_user.contains("Redis"), "{of_the_user}");
}

const OLD: [&str; 4] = ["--setup", "echo old > f", "--read", "cat f"];

#[test]
fn a_file_that_plays_no_part_is_not_named() {
    let text = finding(&OLD, "exec 3> f; echo busy >> log; echo new >&3; sync f");
    assert!(text.contains("f is truncated and rewritten"), "{text}");
    assert!(!text.contains("and log"), "{text}");
}

#[test]
fn a_fix_fits_what_surrounds_the_change() {
    for (script, words) in [
        (
            "exec 9< f; flock 9; echo new > f; sync f",
            "move the lock from f",
        ),
        (
            "t=$(mktemp); echo new > $t; sync $t; mv $t f; sync f .",
            "EXDEV",
        ),
        (
            "sed -i s/old/new/ f; sync f .",
            "no sync can go between the calls of `sed",
        ),
    ] {
        let text = finding(&OLD, script);
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_log_that_cannot_be_replayed_is_not_to_be_deleted() {
    let options = [
        "--setup",
        "echo old > f",
        "--read",
        "[ ! -e wal ] && cat f",
        "--fs",
        "kill",
    ];
    let script = "echo new > t; sync t; mv t wal; sync .; cp wal t; sync t; mv t f; rm wal; sync .";
    let text = finding(&options, script);
    assert!(text.contains("mend the recovery"), "{text}");
}

#[test]
fn a_next_run_that_destroys_is_told_what_it_replaces() {
    let pack =
        "set -- *.log; [ -e $1 ] || exit 0; cat $@ > t; sync t; mv t all; sync .; rm $@; sync .";
    let options = [
        "--setup",
        "echo a > 1.log; echo b > 2.log",
        "--read",
        "cat all *.log 2> /dev/null | sort -u",
        "--then",
        pack,
        "--unchanged",
        "--fs",
        "kill",
    ];
    let text = finding(&options, pack);
    assert!(text.contains("the next run replaces all"), "{text}");
}

#[test]
fn a_character_that_a_buffer_splits_is_said() {
    let options = [
        "--setup",
        "echo a > log",
        "--assert",
        "iconv -f utf8 -t utf16 log",
        "--fs",
        "kill",
    ];
    let text = finding(&options, r"printf '\303' >> log; printf '\251' >> log");
    assert!(text.contains("inside a UTF-8 character"), "{text}");
}

#[test]
fn a_pass_says_what_it_left_out() {
    let options = ["--setup", "echo old > f", "--fs", "kill"];
    let passed = Sandbox::new().check(&options, "echo new > g").exits(0);
    passed
        .says("A crash can leave g partial")
        .says("Not tried: a second command");
}

#[test]
fn one_missing_sync_is_one_finding_in_a_sample_too() {
    let options = [
        "--setup",
        "echo old > f",
        "--allow",
        "undone",
        "--sample",
        "40",
    ];
    let text = finding(&options, "seq 40 > t; mv t f");
    assert!(text.contains("sampled"), "{text}");
    assert_eq!(text.matches("fix: fsync").count(), 1, "{text}");
}

#[test]
fn data_that_is_removed_early_is_not_called_a_step_in_between() {
    let options = [
        "--setup",
        "echo x > old",
        "--read",
        "cat old new || :",
        "--fs",
        "kill",
    ];
    let text = finding(&options, "rm old; echo y > t; sync t; mv t new; sync .");
    assert!(
        text.contains("unlink old only after") && !text.contains("--ack"),
        "{text}"
    );
}

#[test]
fn a_signal_is_shown_after_the_call_that_it_interrupts() {
    let options = ["--setup", "echo old > f", "--fs", "kill", "--faults"];
    let script = "trap ': > f; exit 1' INT TERM; echo new > t; mv t f";
    let text = finding(&options, script);
    assert!(text.contains("comes as it returns"), "{text}");
}

#[test]
fn a_read_error_that_is_taken_for_no_file_is_named_even_if_the_run_fails_later() {
    let options = ["--setup", "echo old > f", "--fs", "kill", "--faults"];
    let script = "old=$(cat f) || code=1; echo $old new > t; mv t f; exit ${code:-0}";
    let text = finding(&options, script);
    assert!(text.contains("take only ENOENT"), "{text}");
}

#[test]
#[ignore = "needs sqlite3"]
fn a_moved_database_is_told_of_the_log_that_it_leaves_behind() {
    let setup = "sqlite3 db 'pragma journal_mode=wal; create table t(n)'; \
                 sqlite3 db '.dbconfig no_ckpt_on_close on' 'insert into t values(1)'";
    let read = "sqlite3 *db 'select * from t'";
    let text = finding(
        &["--setup", setup, "--read", read, "--unchanged"],
        "mv db new.db",
    );
    assert!(
        text.contains("db-wal stays behind") && text.contains("by `mv db new.db`"),
        "{text}"
    );
}

#[test]
#[ignore = "needs sqlite3"]
fn one_setting_is_one_finding() {
    let setup = "sqlite3 db 'create table t(n); create index i on t(n)'";
    let read = "sqlite3 db 'pragma integrity_check; select * from t'";
    let options = [
        "--setup", setup, "--read", read, "--fs", "xfs", "--allow", "undone", "--sample", "100",
    ];
    let text = finding(
        &options,
        "sqlite3 db 'pragma synchronous=off; insert into t values(1)'",
    );
    assert_eq!(text.matches("PRAGMA synchronous").count(), 1, "{text}");
}

/// The finding named `PRAGMA synchronous`, which was set, and which cannot sync for a process that is dead.
#[test]
#[ignore = "needs sqlite3"]
fn a_commit_that_a_kill_left_unsynced_is_for_the_restart_to_sync() {
    let setup = "echo x > legacy; sqlite3 db 'create table t(n)'";
    let migrate = |sync: &str| {
        format!(
            "{sync}; if [ -e legacy ]; then sqlite3 db 'pragma synchronous=extra; \
             insert into t select 1 where not exists (select * from t)'; rm legacy; sync .; fi; \
             sqlite3 db 'select * from t'"
        )
    };
    let check = |script: &str| {
        let options = ["--setup", setup, "--read", script, "--fs", "kill,btrfs"];
        Sandbox::new().check(&options, script)
    };
    let found = check(&migrate(":")).exits(1).stdout;
    assert!(
        found.contains("have every run fsync . (the directory) at its start")
            && !found.contains("PRAGMA"),
        "{found}"
    );
    check(&migrate("sync .")).exits(0);
}
