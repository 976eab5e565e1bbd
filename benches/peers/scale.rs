//! `check` on real engines, and what ten times the work costs it.
//!
//! Costs are processor time, children included, so they hold on a machine that is not idle.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::measure::{BINARY, LIBRARIES, timed, tmpfs};
use crate::table::{Amount, Target, row};

const ENGINES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/engines/crashgate.toml"
);
const SQLITE_SETUP: &str = "sqlite3 db 'pragma journal_mode=wal; create table t(k primary key, v)'";
/// It counts its own runs in the file that `$RUNS` names.
const SQLITE_READ: &str =
    r#"echo >> "$RUNS"; sqlite3 db 'pragma integrity_check; select k, length(v) from t'"#;
/// Keeps the depth of a search the same at every size.
const DEPTH: [&str; 4] = ["--sample", "200", "--crashes", "1"];

struct Usage {
    wall: Duration,
    processor: Duration,
    peak_bytes: u64,
}

pub fn run() -> Result<()> {
    verdict_times()?;
    share_beside_the_oracle()?;
    growth()
}

fn verdict_times() -> Result<()> {
    for (engine, name) in [("SQLite in WAL mode", "sqlite-full"), ("LMDB", "lmdb-sync")] {
        let out = tmpfs()?;
        let mut command = Command::new(BINARY);
        command.args(["check", name, "--out"]).arg(out.path());
        let folder = Path::new(ENGINES).parent().context("it has no folder")?;
        row(
            &format!("`check` of {engine}, 100 commits"),
            usage(&command, folder, 0)?.wall,
            ("a minute", Duration::from_secs(60)),
            Target::AtMost(1.0),
        );
    }
    Ok(())
}

fn sqlite_commits(count: usize, options: &str) -> String {
    let commit = "insert into t values(%g, zeroblob(300)); select 'saved';";
    format!(r#"seq -f "{commit}" {count} | sqlite3 -cmd 'pragma synchronous=full' {options} db"#)
}

/// The oracle's own time is that of as many bare reads, each of the files that a kill leaves halfway.
fn share_beside_the_oracle() -> Result<()> {
    const BARE_READS: u32 = 500;
    let runs = NamedTempFile::new()?;
    let read = format!("RUNS={}; {SQLITE_READ}", runs.path().display());
    let allowed = runs.path().to_str().context("the path is not text")?;
    let options = ["--setup", SQLITE_SETUP, "--read", &read, "--ack", "^saved"];
    let options = [&options[..], &["--allow-write", allowed]].concat();
    let whole = check(&options, &sqlite_commits(100, ""), 0)?.processor;
    let read_count = u32::try_from(fs::metadata(&runs)?.len())?;

    let copies = tmpfs()?;
    let halfway = sqlite_commits(50, "-cmd '.dbconfig no_ckpt_on_close on'");
    let prepare = format!(
        "mkdir 1; (cd 1; {SQLITE_SETUP}; {halfway}); for n in $(seq 2 {BARE_READS}); do cp -r 1 $n; done"
    );
    usage(Command::new("sh").args(["-c", &prepare]), copies.path(), 0)?;
    let each = r#"for n in *; do cd $n; sh -c "$0"; cd ..; done"#;
    let bare = usage(
        Command::new("sh").args(["-c", each, &read]),
        copies.path(),
        0,
    )?;
    let oracle = bare.processor / BARE_READS * read_count;
    row(
        &format!("That check of SQLite, less the time of its {read_count} reads"),
        whole.saturating_sub(oracle),
        ("the whole", whole),
        Target::AtMost(0.33),
    );
    Ok(())
}

fn growth() -> Result<()> {
    let ten_times = |work: &str, cost: &dyn Fn(usize) -> Result<Usage>| -> Result<()> {
        let (small, large) = (cost(1)?, cost(10)?);
        let tenth = ("a tenth", small.processor);
        row(work, large.processor, tenth, Target::AtMost(15.0));
        Ok(())
    };
    ten_times("`check` of 200 SQLite commits", &|scale| {
        let read = format!("RUNS=/dev/null; {SQLITE_READ}");
        let options = ["--setup", SQLITE_SETUP, "--read", &read, "--ack", "^saved"];
        let program = sqlite_commits(20 * scale, "");
        check(&[&options[..], &DEPTH].concat(), &program, 0)
    })?;
    ten_times("`check` of 2,000 unsynced writes", &|scale| {
        let options = ["--setup", "echo old > f", "--read", "cat f"];
        let lines = format!("for n in $(seq {}); do echo $n; done", 200 * scale);
        let program = format!("{lines} > t; mv t f; sync .");
        check(&[&options[..], &DEPTH].concat(), &program, 1)
    })
}

/// Large files, many files and deep trees.
pub fn size() -> Result<()> {
    const START: [&str; 2] = ["--setup", "echo old > f"];
    const PUBLISH: &str = "sync t; mv t f; sync .";
    let write = |megabytes: usize| {
        let write = format!("dd if=/dev/urandom of=t bs={megabytes}000000 count=1 iflag=fullblock");
        check(
            &[&START[..], &DEPTH].concat(),
            &format!("{write}; {PUBLISH}"),
            0,
        )
    };
    // The required part has as many states at every size.
    let beside_a_save = |work: String| {
        let options = [&START[..], &["--read", "cat f", "--budget", "0s"]].concat();
        check(&options, &format!("{work}; echo new > t; {PUBLISH}"), 0)
    };
    let in_proportion = |work: &str, large: &Usage, small: Usage| {
        let tenth = ("a tenth", small.processor);
        row(work, large.processor, tenth, Target::AtMost(12.0));
    };

    let large = write(50)?;
    in_proportion("`check` of one write of 50 MB", &large, write(5)?);
    row(
        "The memory of that check",
        Amount::Bytes(large.peak_bytes),
        ("3 times the data, plus 100 MB", Amount::Bytes(250_000_000)),
        Target::AtMost(1.0),
    );
    row(
        "The memory of a `check` of 200 MB written",
        Amount::Bytes(write(200)?.peak_bytes),
        ("the limit", Amount::Bytes(700_000_000)),
        Target::AtMost(1.0),
    );
    let files = |count: usize| {
        beside_a_save(format!(
            "mkdir d; for n in $(seq {count}); do echo x > d/$n; done; sync -f ."
        ))
    };
    in_proportion("`check` of 10,000 new files", &files(10_000)?, files(1000)?);
    let tree = |depth: usize| beside_a_save(format!("mkdir -p {}", "d/".repeat(depth)));
    in_proportion("`check` of a new tree 500 deep", &tree(500)?, tree(50)?);
    Ok(())
}

fn check(options: &[&str], program: &str, exit_code: i32) -> Result<Usage> {
    let mut command = Command::new(BINARY);
    command.arg("check").args(options);
    command.args(["--", "sh", "-c", program]);
    usage(&command, tmpfs()?.path(), exit_code)
}

/// What a command and its children use, when it runs in `dir`.
fn usage(command: &Command, dir: &Path, exit_code: i32) -> Result<Usage> {
    let (figures, home) = (NamedTempFile::new()?, tempfile::tempdir()?);
    let mut measured = Command::new("time");
    measured.args(["-q", "-f", "%U %S %M", "-o"]);
    measured.arg(figures.path()).arg(command.get_program());
    measured.args(command.get_args()).current_dir(dir);
    measured.env("HOME", home.path()).env_remove(LIBRARIES);
    measured.stdin(Stdio::null());
    let (wall, output) = timed(|| measured.output().context("cannot run GNU time"))?;
    ensure!(
        output.status.code() == Some(exit_code),
        "{command:?} did not exit {exit_code}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let figures = fs::read_to_string(figures)?;
    let figures: Result<Vec<f64>, _> = figures.split_whitespace().map(str::parse).collect();
    let [user, system, peak_kib] = figures?[..] else {
        anyhow::bail!("GNU time gave other figures than those asked for");
    };
    Ok(Usage {
        wall,
        processor: Duration::from_secs_f64(user + system),
        peak_bytes: peak_kib as u64 * 1024,
    })
}
