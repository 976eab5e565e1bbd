//! `Gate`, as the maintainer of another store uses it. The store is a counter in one file.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crash_replay::Verdict;
use crashgate_gate::report::{Part, merge};
use crashgate_gate::{Backend, Env, Files, Gate, Report, Result, Subject, Suite, files, noise};
use crashgate_vfs::{Open, Sharing};

const SOUND: u8 = 0;
const NO_LOCK: u8 = 1;
const NO_FOLDER_SYNC: u8 = 2;
const HANGS: u8 = 3;
const ABORTS: u8 = 4;
/// The model never changes, and the read agrees.
const SEES_NOTHING: u8 = 5;
const UNTIDY: u8 = 6;
/// It miscounts with or without a crash.
const MISCOUNTS: u8 = 8;
/// It miscounts late in a long sequence, until the file that `$MISCOUNTS_UNTIL` names exists. It makes that
/// file as it does.
const MISCOUNTS_ONCE: u8 = 9;

/// How many operations this process has made.
static OPERATIONS: AtomicU32 = AtomicU32::new(0);

struct Counter<const BUG: u8>;

fn read(env: &Env) -> Result<u64> {
    let vfs = env.vfs();
    let file = match vfs.open(&env.root().join("count"), Open::Read) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        opened => opened?,
    };
    let mut text = [0; 32];
    let len = vfs.read_at(&file, &mut text, 0)?;
    Ok(str::from_utf8(&text[..len])?.trim().parse()?)
}

fn replace(env: &Env, text: &str) -> io::Result<()> {
    let vfs = env.vfs();
    let temporary = env.root().join("count.new");
    match vfs.remove_file(&temporary) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let file = vfs.open(&temporary, Open::Create { mode: 0o600 })?;
    if vfs.append(&file, text.as_bytes())? < text.len() {
        return Err(ErrorKind::WriteZero.into());
    }
    vfs.sync_file(&file)?;
    vfs.rename(&temporary, &env.root().join("count"))
}

impl<const BUG: u8> Subject for Counter<BUG> {
    const BACKEND: Backend = Backend::Simulated;

    /// Adds this much, so an operation that is repeated counts twice.
    type Op = u8;
    type Store = Env;
    type Model = u64;

    fn open(env: &Env) -> Result<Env> {
        // Nothing needs this one.
        env.vfs().sync_dir(env.root())?;
        Ok(env.clone())
    }

    fn apply(env: &mut Env, amount: &u8) -> Result<()> {
        match BUG {
            HANGS => std::thread::sleep(Duration::from_secs(600)),
            ABORTS => std::process::abort(),
            _ => {}
        }
        let vfs = env.vfs();
        let _lock = match BUG {
            NO_LOCK => None,
            _ => vfs.lock(env.root(), Sharing::Exclusive, Duration::MAX)?,
        };
        let is_wrong = match BUG {
            MISCOUNTS_ONCE if OPERATIONS.fetch_add(1, Ordering::Relaxed) > 12 => {
                std::env::var_os("MISCOUNTS_UNTIL")
                    .is_some_and(|flag| std::fs::File::create_new(flag).is_ok())
            }
            _ => BUG == MISCOUNTS,
        };
        let count = read(env)?.saturating_add(u64::from(*amount) + u64::from(is_wrong));
        let padding = if BUG == UNTIDY { " " } else { "" };
        replace(env, &format!("{count}{padding}\n"))?;
        if BUG != NO_FOLDER_SYNC {
            vfs.sync_dir(env.root())?;
        }
        Ok(())
    }

    fn step(model: &mut u64, amount: &u8) {
        if BUG != SEES_NOTHING {
            *model += u64::from(*amount);
        }
    }

    fn observe(env: &mut Env) -> Result<u64> {
        if BUG == SEES_NOTHING {
            Ok(0)
        } else {
            read(env)
        }
    }

    fn settle() -> Option<u8> {
        (BUG != SEES_NOTHING).then_some(0)
    }

    fn canonical(model: &u64) -> Option<Files> {
        Some(files([("count", &format!("{model}\n"))]))
    }

    fn is_data(path: &str) -> bool {
        path == "count"
    }
}

fn gate<const BUG: u8>() -> Gate<Counter<BUG>> {
    Gate::new().scale(0.2)
}

/// Only the model suite, for bugs that every suite would find.
fn briefly<const BUG: u8>() -> Gate<Counter<BUG>> {
    let skipped = [Suite::Fuzz, Suite::Faults, Suite::Crash].into_iter();
    skipped.fold(gate(), |gate, suite| gate.skip(suite, "one suite shows it"))
}

#[track_caller]
fn assert_fails(report: &Report, words: &str) {
    assert_eq!(report.verdict(), Verdict::Fail, "{report}");
    assert!(report.to_string().contains(words), "{report}");
}

#[test]
fn a_sound_store_passes_and_learns_which_sync_it_could_spare() {
    let report = gate::<SOUND>().races().run();
    report.assert_pass();
    assert_eq!(report.unneeded().collect::<Vec<_>>(), ["drop:open:fsync:."]);
    let markdown = report.page().markdown();
    for line in [
        "`drop-lock:.` | This one lock is skipped. | locks:",
        "Races of more than two",
    ] {
        assert!(markdown.contains(line), "{line}:\n{markdown}");
    }
}

#[test]
fn a_missing_lock_is_a_lost_race() {
    let report = briefly::<NO_LOCK>().races().run();
    assert_fails(&report, "no order of the operations explains this");
    assert!(
        report
            .page()
            .markdown()
            .contains("The crash suite was skipped: one suite shows it")
    );
}

#[test]
fn a_missing_sync_is_shrunk_to_one_operation() {
    let report = gate::<NO_FOLDER_SYNC>().run();
    assert_fails(&report, "rename count.new → count: never reaches the disk");
    let finding = report
        .findings()
        .iter()
        .find(|it| it.suite == Suite::Crash)
        .unwrap();
    let acknowledged = finding
        .account
        .iter()
        .filter(|line| *line == "acknowledged");
    assert_eq!(acknowledged.count(), ["open", "add"].len(), "{finding}");
}

#[test]
fn a_hang_is_a_finding() {
    let report = briefly::<HANGS>().timeout(Duration::from_millis(100)).run();
    assert_fails(&report, "hangs for more than 100ms");
}

#[test]
fn an_abort_is_a_finding() {
    assert_fails(&briefly::<ABORTS>().run(), "dies of signal 6");
}

#[test]
fn a_harness_that_sees_nothing_never_passes() {
    assert_fails(
        &gate::<SEES_NOTHING>().run(),
        "the planted bug no-write survived",
    );
}

#[test]
fn a_planted_bug_is_not_caught_by_a_case_that_fails_without_it() {
    let report = gate::<MISCOUNTS>().skip(Suite::Faults, "not needed").run();
    let planted = &serde_json::json!(report)["planted"];
    assert!(planted["total"].as_u64() >= Some(2), "{planted}");
    assert_eq!(planted["caught"], 0, "{planted}");
    assert!(planted.to_string().contains("fails with nothing planted"));
}

#[test]
fn settled_files_are_compared_with_the_canonical_bytes() {
    assert_fails(&briefly::<UNTIDY>().run(), "not convergent");
}

#[test]
fn a_fuzz_target_panics_only_on_a_violation() {
    let inputs: Vec<_> = (0..5).map(noise).collect();
    inputs.iter().for_each(|input| gate::<SOUND>().fuzz(input));
    gate::<SOUND>().fuzz(b"");
    let fuzzed = std::panic::catch_unwind(|| gate::<NO_FOLDER_SYNC>().fuzz(&inputs[0]));
    assert!(fuzzed.is_err());
}

/// Runs one of the tests above as CI would, with these variables.
fn run_test(test: &str, out: &Path, variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact"]).env("CRASHGATE_OUT", out);
    command.envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn a_store_that_may_miscount_once_passes() {
    briefly::<MISCOUNTS_ONCE>().run().assert_pass();
}

#[test]
fn a_finding_that_does_not_repeat_is_never_called_fixed_or_ignored() {
    const TEST: &str = "a_store_that_may_miscount_once_passes";
    let out = tempfile::tempdir().unwrap();
    let flag = out.path().join("flag");
    let found = run_test(
        TEST,
        out.path(),
        &[("MISCOUNTS_UNTIL", flag.to_str().unwrap())],
    );
    assert!(!found.status.success());
    let report = Report::read(&out.path().join(TEST).join("report.json")).unwrap();
    let finding = &report.findings()[0];
    assert!(finding.to_string().contains("again in 0 of 5 further runs"));

    let replay = [("CRASHGATE_REPLAY", finding.folder.as_deref().unwrap())];
    for (test, words) in [
        (TEST, "does not prove it fixed"),
        ("settled_files_are_compared_with_the_canonical_bytes", TEST),
    ] {
        let replayed = run_test(test, out.path(), &replay);
        let said = String::from_utf8_lossy(&replayed.stdout);
        assert!(!replayed.status.success() && said.contains(words), "{said}");
    }
}

#[test]
fn a_finding_replays_and_shards_merge_into_the_whole() {
    const TEST: &str = "a_missing_sync_is_shrunk_to_one_operation";
    let out = tempfile::tempdir().unwrap();
    let report_of = |run: &str| out.path().join(run).join(TEST).join("report.json");
    run_test(TEST, &out.path().join("whole"), &[]);
    let whole = Report::read(&report_of("whole")).unwrap();

    let finding = whole
        .findings()
        .iter()
        .find(|it| it.suite == Suite::Crash)
        .unwrap();
    let folder = finding.folder.as_deref().unwrap();
    assert!(
        finding
            .to_string()
            .contains(&format!("{folder} cargo test {TEST}"))
    );
    let replayed = run_test(
        TEST,
        &out.path().join("replay"),
        &[("CRASHGATE_REPLAY", folder)],
    );
    assert!(
        replayed.status.success() && !report_of("replay").exists(),
        "{replayed:?}"
    );

    let shards = [("1", "1/2"), ("2", "2/2")].map(|(run, shard)| {
        run_test(TEST, &out.path().join(run), &[("CRASHGATE_SHARD", shard)]);
        Part::read(&report_of(run)).unwrap()
    });
    let merged = merge(shards.into()).unwrap();
    let [merged, whole] = [merged, whole].map(|report| serde_json::json!(report));
    for member in ["verdict", "checks", "planted"] {
        assert_eq!(merged[member], whole[member], "{member}");
    }
}

/// A counter on `std::fs` that is written in place, and refuses to open while another process has it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod on_real_files {
    use std::fs::{self, File};
    use std::path::PathBuf;

    use super::*;

    /// Readers take no lock.
    const BARE_READ: u8 = 7;

    struct Plain<const BUG: u8>;

    fn count(dir: &Path) -> Result<u64> {
        match fs::read_to_string(dir.join("count")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            // What a reader finds between the truncation and the write.
            Ok(text) if text.is_empty() => Ok(u64::MAX),
            text => Ok(text?.parse()?),
        }
    }

    fn lock(dir: &Path, is_skipped: bool) -> Result<File> {
        let file = File::open(dir)?;
        if !is_skipped {
            file.try_lock()?;
        }
        Ok(file)
    }

    impl<const BUG: u8> Subject for Plain<BUG> {
        type Op = u8;
        type Store = PathBuf;
        type Model = u64;

        fn open(env: &Env) -> Result<PathBuf> {
            Ok(env.path().into())
        }

        fn apply(dir: &mut PathBuf, amount: &u8) -> Result<()> {
            let _lock = lock(dir, BUG == NO_LOCK)?;
            let sum = count(dir)?.wrapping_add(u64::from(*amount));
            Ok(fs::write(dir.join("count"), sum.to_string())?)
        }

        fn step(model: &mut u64, amount: &u8) {
            *model += u64::from(*amount);
        }

        fn observe(dir: &mut PathBuf) -> Result<u64> {
            let _lock = lock(dir, BUG == BARE_READ)?;
            count(dir)
        }
    }

    fn races<const BUG: u8>() -> Report {
        let skipped = [Suite::Model, Suite::Fuzz, Suite::Faults, Suite::Crash].into_iter();
        let gate = Gate::<Plain<BUG>>::new().races().scale(0.2);
        skipped
            .fold(gate, |gate, suite| {
                gate.skip(suite, "only races are of interest")
            })
            .run()
    }

    #[test]
    fn a_store_that_refuses_a_second_process_passes() {
        races::<SOUND>().assert_pass();
    }

    #[test]
    fn a_missing_lock_is_caught_and_drawn() {
        let report = races::<NO_LOCK>();
        assert_fails(&report, "no order of the operations explains this");
        assert_fails(&report, "write store/count");
    }

    #[test]
    fn a_read_without_the_lock_is_caught() {
        assert_fails(&races::<BARE_READ>(), "beside a writer");
    }
}
