//! Three ways in which the gate saw an acknowledged import vanish, though SQLite ran with `synchronous=FULL`:
//!
//! - The sync of a new log's folder failed, and SQLite went on. A power cut then took the whole log.
//! - The sync of a commit failed. The retry found the commit in the page cache and synced again, which
//!   wrote nothing, since the kernel had marked those pages clean.
//! - The database had a rollback journal, as one has whose switch to a log met a failed sync. Nothing
//!   synced the unlink of that journal, which is the commit.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::ops::ControlFlow;
use std::time::Duration;
use std::{env, process};

use crash_replay::{Fault, FaultKind, Image, Options, Program, Recording, Tears};
use crashgate::Batch;
use crashgate::events::Events;

const TEST: &str = "an_acknowledged_import_survives_any_failed_sync_and_a_power_cut";
const AS_IMPORTER: &str = "CRASHGATE_TEST_AS_IMPORTER";

fn note(id: &str) -> Batch {
    Batch::from_lines([format!(r#"{{"id":"{id}","thread_id":"t","type":"note"}}"#)])
}

/// Runs this test again as the importer, on a copy of `start`.
fn import(start: &Image, fault: Option<Fault>) -> Recording {
    let folder = tempfile::tempdir().unwrap();
    start.write_to(folder.path()).unwrap();
    let program = Program::new(env::current_exe().unwrap())
        .args(["--exact", TEST])
        .env(AS_IMPORTER, "1");
    crash_replay::record(
        folder.path(),
        &program.timeout(Duration::from_secs(300)),
        fault,
    )
    .unwrap()
}

#[test]
fn an_acknowledged_import_survives_any_failed_sync_and_a_power_cut() {
    if env::var_os(AS_IMPORTER).is_some() {
        let mut events = Events::at("db");
        let imported = ["new", "newer"]
            .into_iter()
            .try_for_each(|id| events.import(&note(id)).map(drop));
        // Exiting skips the checkpoint on closing, which would hide a loss.
        process::exit(imported.is_err().into());
    }
    ["WAL", "DELETE"].into_iter().for_each(fail_each_sync);
}

fn fail_each_sync(journal_mode: &str) {
    let folder = tempfile::tempdir().unwrap();
    Events::at(folder.path().join("db"))
        .import(&note("old"))
        .unwrap();
    rusqlite::Connection::open(folder.path().join("db"))
        .unwrap()
        .pragma_update(None, "journal_mode", journal_mode)
        .unwrap();
    let start = Image::load(folder.path()).unwrap();

    let calls = import(&start, None).calls;
    let syncs: Vec<_> = (0..calls.len())
        .filter(|&call| calls[call].faults.contains(&FaultKind::FailedSync))
        .collect();
    assert!(
        syncs.len() >= 3,
        "the log's header, its folder and the commit"
    );
    for (call, lasting) in syncs
        .into_iter()
        .flat_map(|call| [(call, false), (call, true)])
    {
        let fault = Fault {
            kind: FaultKind::FailedSync,
            call,
            lasting,
        };
        let Recording { mut trace, run, .. } = import(&start, Some(fault));
        if !run.last_output().exit.success() {
            let retry = import(&trace.end().unwrap(), None);
            assert!(retry.output().exit.success(), "{fault:?}");
            trace = trace.followed_by(retry.trace).unwrap();
        }
        let mut options = Options::default();
        (options.points, options.budget, options.tears) = (usize::MAX..=usize::MAX, 8, Tears::None);
        options.side_files = Some(crash_replay::SideFiles::new(
            crash_replay::SideMode::OneVariant,
            |path| path.ends_with("db-shm"),
        ));
        let searched = crash_replay::search(&trace, &options, |state| {
            let crashed = tempfile::tempdir().unwrap();
            state.image().write_to(crashed.path()).unwrap();
            assert_eq!(
                Events::at(crashed.path().join("db"))
                    .timeline("t")
                    .unwrap()
                    .len(),
                3,
                "{journal_mode}, {fault:?}"
            );
            ControlFlow::Continue(())
        });
        assert!(searched.unwrap().states > 0);
    }
}
