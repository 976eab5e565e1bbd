//! A pass means safe: programs that lose data fail, whichever oracle and options judge them.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

const TWO_FILES: [&str; 2] = ["--setup", "echo one > a; echo two > b"];
const OLD: [&str; 2] = ["--setup", "echo old > f"];
const SAFE: &str = "echo new > t; sync t; mv t f; sync .";

fn check(options: &[&str], script: &str) -> Ran {
    Sandbox::new().check(options, script)
}

#[test]
fn a_source_may_go_only_once_the_file_that_absorbs_it_is_new() {
    let merge = "cat a b > t; sync t";
    let on_a_kill = [&TWO_FILES[..], &["--fs", "kill"]].concat();
    check(&on_a_kill, &format!("{merge}; rm a; mv t b"))
        .exits(1)
        .says("a is missing while b is as before");
    check(&TWO_FILES, &format!("{merge}; mv t b; sync .; rm a")).exits(0);
}

#[test]
fn a_mix_of_old_and_new_files_is_corrupt() {
    let replace = |name: &str| format!("echo new > t; sync t; mv t {name}; sync .");
    let allowing = [&TWO_FILES[..], &["--allow", "undone"]].concat();
    check(&allowing, &format!("{}; {}", replace("a"), replace("b")))
        .exits(1)
        .says("a has changed while b is as before");
    check(&allowing, &format!("{}; {}", replace("a"), replace("c")))
        .exits(1)
        .says("a has changed while c is missing");
    check(&allowing, &format!("{}; {}", replace("c"), replace("a"))).exits(0);
}

#[test]
fn a_removal_that_is_the_whole_update_must_last() {
    check(&TWO_FILES, "rm a").exits(1).says("undone");
    check(&TWO_FILES, "rm a; sync .").exits(0);
}

#[test]
fn commands_meet_an_ignored_lock_whatever_the_seed() {
    for seed in ["1", "2", "3"] {
        let options = [
            "--seed",
            seed,
            "--ignore-path",
            "busy",
            "--read",
            "[ ! -e busy ] && cat f",
        ];
        check(
            &[&OLD[..], &options].concat(),
            &format!(": > busy; rm busy; sync .; {SAFE}"),
        )
        .exits(1)
        .says("leave busy behind");
    }
}

/// Neither the oldest nor the newest form of the cache trips the reader, only a torn one.
#[test]
fn an_ignored_file_that_a_command_reads_is_tried_in_every_form() {
    let read = r#"case "$(cat cache 2> /dev/null)" in ""|whole) cat f ;; *) exit 1 ;; esac"#;
    let program = format!("printf whole > cache; sync cache; {SAFE}");
    let ignoring = [&OLD[..], &["--ignore-path", "cache", "--read"]].concat();
    check(&[&ignoring[..], &[read]].concat(), &program).exits(1);
    check(&[&ignoring[..], &["cat f"]].concat(), &program).exits(0);
}

#[test]
fn only_the_index_of_a_real_sqlite_database_is_left_out() {
    let setup = ["--setup", "echo plain > db; echo old > db-shm"];
    check(&setup, "echo new > db-shm").exits(1).says("db-shm");
}

#[test]
fn an_oracle_that_cannot_fail_gives_no_verdict() {
    let setup = ["--setup", "echo old > f; echo bystander > g"];
    for blind in [
        ["--read", "echo same"],
        ["--read", "cat g"],
        ["--assert", "true"],
    ] {
        check(&[setup, blind].concat(), "echo new > f")
            .exits(2)
            .says("no crash state could fail");
    }
    // What a program must leave alone is a fair thing to assert.
    check(
        &[setup, ["--assert", "grep -q bystander g"]].concat(),
        "echo new > f",
    )
    .exits(0);
}

#[test]
fn a_moment_at_which_only_a_time_has_changed_is_judged_too() {
    let options = [
        "--setup",
        "echo old > f; touch -d 2001-01-01 done",
        "--assert",
        "[ $(date -r done +%Y) = 2001 ] || grep -q new f",
    ];
    check(&options, &format!("touch done; {SAFE}"))
        .exits(1)
        .says("the time of done");
    check(&options, &format!("{SAFE}; touch done")).exits(0);
}

#[test]
fn verdicts_do_not_depend_on_the_number_of_jobs() {
    let outcome = |jobs: &str| {
        let options = ["--jobs", jobs, "--sample", "40", "--read", "cksum < f"];
        let (_, report) =
            Sandbox::new().verdicts(&[&OLD[..], &options].concat(), "seq 2000 > t; mv t f");
        (report["models"].clone(), report["findings"].clone())
    };
    assert_eq!(outcome("1"), outcome("3"));
}
