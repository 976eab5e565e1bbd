//! The verdicts of everyday tools under kill, ext4-journal, ext4, xfs, btrfs and posix.
//!
//! They are those of sed 4.9, perl 5.36, coreutils 9.1, gzip 1.12, git 2.47, SQLite 3.40, Python 3.11 and Node 20.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::Sandbox;

const SAFE: &str = "ok ok ok ok ok ok";
const UNDONE: &str = "ok undone undone undone undone undone";
const UNSYNCED: &str = "ok undone corrupt corrupt corrupt corrupt";
const IN_PLACE: &str = "corrupt corrupt corrupt corrupt corrupt corrupt";

fn on_a_file(options: &[&str], script: &str) -> String {
    Sandbox::new()
        .verdicts(
            &[&["--setup", "seq 3000 > f", "--sample", "300"], options].concat(),
            script,
        )
        .0
}

#[test]
#[ignore = "needs sed, perl and gzip"]
fn editors_and_compressors() {
    assert_eq!(on_a_file(&[], "sed -i s/1/one/ f"), UNSYNCED);
    assert_eq!(on_a_file(&[], "perl -i -pe s/1/one/ f"), UNSYNCED);
    assert_eq!(on_a_file(&[], "sort -r -o f f"), IN_PLACE);
    assert_eq!(on_a_file(&[], "gzip f"), UNSYNCED);
    assert_eq!(on_a_file(&[], "gzip --synchronous f"), SAFE);
}

#[test]
fn cp_and_mv() {
    assert_eq!(
        on_a_file(&["--assert", "[ ! -e g ] || cmp f g"], "cp f g"),
        IN_PLACE
    );
    assert_eq!(
        on_a_file(&["--ignore-path", "g"], "seq 9 > g; cp g f"),
        IN_PLACE
    );
    assert_eq!(on_a_file(&[], "mv f g"), UNDONE);
}

#[test]
#[ignore = "needs Python and Node"]
fn python_and_node() {
    let python = |code: &str| {
        on_a_file(
            &[],
            &format!("/usr/bin/python3 -Sc 'import json, os; {code}'"),
        )
    };
    let temporary = r#"t = open("t", "w"); json.dump(list(range(3000)), t); t.flush()"#;
    let (sync, replace) = ("os.fsync(t.fileno())", r#"os.replace("t", "f")"#);
    assert_eq!(
        python(r#"json.dump(list(range(3000)), open("f", "w"))"#),
        IN_PLACE
    );
    assert_eq!(python(&format!("{temporary}; {replace}")), UNSYNCED);
    assert_eq!(python(&format!("{temporary}; {sync}; {replace}")), UNDONE);
    assert_eq!(
        python(&format!(
            r#"{temporary}; {sync}; {replace}; os.fsync(os.open(".", 0))"#
        )),
        SAFE
    );
    for call in [
        r#"writeFileSync("f", "new")"#,
        r#"writeFileSync("f", "new", {flush: true})"#,
        r#"promises.writeFile("f", "new")"#,
    ] {
        assert_eq!(
            on_a_file(&[], &format!("node -e 'fs.{call}'")),
            IN_PLACE,
            "{call}"
        );
    }
}

/// One transaction over two tables. With `checkpoint`, a write-ahead log is folded in on close.
fn sqlite(journal: &str, synchronous: &str, checkpoint: bool) -> String {
    let setup = format!(
        "sqlite3 db 'pragma journal_mode={journal}; create table a(n); create table b(n); insert into a values(1)'"
    );
    let read = "sqlite3 db 'pragma integrity_check; select * from a; select * from b'";
    let program = format!(
        "sqlite3 db '.dbconfig no_ckpt_on_close {}' 'pragma synchronous={synchronous}; begin; update a set n=0; insert into b values(1); commit'",
        u8::from(!checkpoint)
    );
    Sandbox::new()
        .verdicts(
            &["--setup", &setup, "--read", read, "--sample", "150"],
            &program,
        )
        .0
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_with_a_rollback_journal() {
    assert_eq!(sqlite("delete", "off", true), UNSYNCED);
    // One sync covers both the journal's pages and the header that vouches for them.
    assert_eq!(
        sqlite("delete", "normal", true),
        "ok undone corrupt corrupt corrupt corrupt"
    );
    assert_eq!(sqlite("delete", "full", true), UNDONE);
    assert_eq!(sqlite("delete", "extra", true), SAFE);
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_with_a_write_ahead_log() {
    assert_eq!(sqlite("wal", "off", true), UNSYNCED);
    assert_eq!(sqlite("wal", "normal", false), UNDONE);
    assert_eq!(sqlite("wal", "normal", true), SAFE);
    assert_eq!(sqlite("wal", "full", false), SAFE);
    assert_eq!(sqlite("wal", "extra", true), SAFE);
}

fn git(syncs_all: bool, options: &[&str], script: &str) -> String {
    let configure = if syncs_all {
        "git config core.fsync all"
    } else {
        "true"
    };
    let setup = format!(
        "git init -q --template= . && git config user.name T && git config user.email t@example.org && \
         git config maintenance.auto false && {configure} && \
         echo old > f && git add f && git commit -qm old && echo new >> f"
    );
    let read = "git fsck --no-dangling >&2 && git status -s > /dev/null && git log --format=%s";
    Sandbox::new()
        .verdicts(
            &[
                &["--setup", &setup, "--read", read, "--sample", "20"],
                options,
            ]
            .concat(),
            script,
        )
        .0
}

#[test]
#[ignore = "needs git"]
fn git_by_default() {
    assert_eq!(git(false, &[], "git commit -qam new"), UNSYNCED);
    let next_commit = [
        "--fs",
        "kill",
        "--then",
        "git commit -q --allow-empty -m next",
    ];
    assert_eq!(git(true, &next_commit, "git commit -qam new"), "corrupt");
}

#[test]
#[ignore = "needs git"]
fn git_commit_all_leaves_the_index_unsynced() {
    assert_eq!(git(true, &[], "git commit -qam new"), UNSYNCED);
}

#[test]
#[ignore = "needs git"]
fn git_syncs_no_directory() {
    // On btrfs, the sync of the index can pass the link that names an object.
    assert_eq!(
        git(true, &[], "git add f; git commit -qm new"),
        "ok undone undone undone corrupt corrupt"
    );
}
