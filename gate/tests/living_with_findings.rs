//! What a team needs to keep a `Gate` on: several findings from one run, a baseline, and promises that are weaker
//! than "every operation is durable". The store is a list of bytes in one file.

use std::cell::Cell;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crash_replay::Verdict;
use crashgate_gate::{Answer, Backend, Env, FaultKind, Gate, Report, Result, Subject, Suite};
use crashgate_vfs::Open;

/// The bugs of the store, as words. Children inherit the variable.
const BUGS: &str = "LIST_BUGS";
/// A folder with any of `baseline.json`, `regressions` and `start`.
const PROJECT: &str = "LIST_PROJECT";
const TEST: &str = "the_list_loses_nothing_that_was_flushed";

fn has(word: &str) -> bool {
    std::env::var(BUGS).is_ok_and(|words| words.split(' ').any(|it| it == word))
}

fn in_project(name: &str) -> Option<PathBuf> {
    let path = Path::new(&std::env::var_os(PROJECT)?).join(name);
    path.exists().then_some(path)
}

struct List {
    env: Env,
    items: Vec<u8>,
    is_poisoned: Cell<bool>,
}

impl Drop for List {
    fn drop(&mut self) {
        // While it unwinds, that would abort.
        let panics_again =
            has("is-poisoned") && self.is_poisoned.get() && !std::thread::panicking();
        assert!(!panics_again, "a lock is poisoned");
    }
}

impl List {
    fn replace(&self, name: &str, bytes: &[u8], syncs: bool) -> Result<()> {
        let (vfs, new) = (self.env.vfs(), self.env.root().join("new"));
        match vfs.remove_file(&new) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        let file = vfs.open(&new, Open::Create { mode: 0o600 })?;
        if vfs.append(&file, bytes)? < bytes.len() {
            return Err("the disk is full".into());
        }
        match vfs.sync_file(&file) {
            Err(_) if has("panics-at-a-failed-sync") => {
                self.is_poisoned.set(true);
                panic!("the sync failed")
            }
            synced => synced?,
        }
        vfs.rename(&new, &self.env.root().join(name))?;
        if syncs {
            vfs.sync_dir(self.env.root())?;
        }
        Ok(())
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let vfs = self.env.vfs();
        let file = match vfs.open(&self.env.root().join(name), Open::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut bytes = vec![0; 4096];
        let len = vfs.read_at(&file, &mut bytes, 0)?;
        Ok(Some(bytes[..len].into()))
    }
}

impl Subject for List {
    const BACKEND: Backend = Backend::Simulated;

    /// Adds an item and answers with the new length, or else flushes.
    type Op = Option<u8>;
    type Store = List;
    type Model = Vec<u8>;

    fn open(env: &Env) -> Result<List> {
        let (env, items) = (env.clone(), Vec::new());
        let mut list = List {
            env,
            items,
            is_poisoned: Cell::new(false),
        };
        if has("is-made-in-two-steps") {
            match (list.read("version")?, list.read("items")?) {
                (Some(_), None) => return Err("the items are missing".into()),
                (None, _) => list.replace("version", b"1", true)?,
                _ => {}
            }
        }
        match list.read("items")? {
            Some(items) => list.items = items,
            None => list.replace("items", &[], true)?,
        }
        Ok(list)
    }

    fn apply(list: &mut List, op: &Option<u8>) -> Result<()> {
        Self::apply_and_answer(list, op).map(drop)
    }

    fn apply_and_answer(list: &mut List, op: &Option<u8>) -> Result<Answer> {
        let items = [&list.items, op.as_slice()].concat();
        let syncs = op.is_none() && !has("never-syncs-its-folder");
        list.replace("items", &items, syncs)?;
        list.items = items;
        if list.items.len() > 25 {
            list.env.note("a long list");
        }
        Ok(op.map(|_| (list.items.len() + usize::from(has("miscounts"))).to_string()))
    }

    fn expected_answer(model: &Vec<u8>, op: &Option<u8>) -> Answer {
        op.map(|_| (model.len() + 1).to_string())
    }

    fn is_barrier(op: &Option<u8>) -> bool {
        op.is_none() || has("promises-too-much")
    }

    fn start() -> Option<(PathBuf, Vec<u8>)> {
        Some((in_project("start")?, b"old".into()))
    }

    fn step(model: &mut Vec<u8>, op: &Option<u8>) {
        model.extend(op);
    }

    fn observe(list: &mut List) -> Result<Vec<u8>> {
        Ok(list.items.clone())
    }
}

#[test]
fn the_list_loses_nothing_that_was_flushed() {
    let mut gate = Gate::<List>::new()
        .scale(0.2)
        .skip(Suite::Fuzz, "it reads any bytes");
    gate = gate.history(120).must_reach("a long list");
    gate = in_project("baseline.json")
        .into_iter()
        .fold(gate, Gate::baseline);
    gate = in_project("regressions")
        .into_iter()
        .fold(gate, Gate::regressions);
    if has("skips") {
        let reason = "our users have spotless disks";
        gate = gate
            .create_without_failures()
            .skip_fault(FaultKind::FailedSync, reason);
        gate = gate.skip_check(Suite::Faults, "walks", "they are slow");
    }
    if has("skips-creation") {
        gate = gate.create_without_failures();
    }
    if has("never-compacts") {
        gate = gate.must_reach("a compaction");
    }
    gate.run().assert_pass();
}

struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Project {
        Project(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn out(&self, name: &str) -> PathBuf {
        self.path("out").join(TEST).join(name)
    }

    /// Runs the test above on a store with these bugs.
    fn run(&self, bugs: &str) -> Report {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([TEST, "--exact"])
            .env("CRASHGATE_OUT", self.path("out"));
        let Output { status, .. } = command
            .env(PROJECT, self.0.path())
            .env(BUGS, bugs)
            .output()
            .unwrap();
        let report = Report::read(&self.out("report.json")).unwrap();
        assert_eq!(
            status.success(),
            report.verdict() == Verdict::Pass,
            "{report}"
        );
        report
    }
}

#[track_caller]
fn assert_finds(report: &Report, words: &str) {
    let mut findings = report.findings().iter();
    assert!(
        findings.any(|it| it.to_string().contains(words)),
        "{words}:\n{report}"
    );
}

#[test]
fn one_run_finds_each_bug_and_a_baseline_accepts_those_alone() {
    const OLD: &str = "is-made-in-two-steps panics-at-a-failed-sync";
    let project = Project::new();
    let first = project.run(OLD);
    assert_finds(&first, "the items are missing");
    assert_finds(&first, "the sync failed");

    fs::copy(project.out("baseline.json"), project.path("baseline.json")).unwrap();
    let accepted = project.run(OLD);
    accepted.assert_pass();
    assert!(accepted.known_findings() >= 2, "{accepted}");

    let worse = project.run(&format!("{OLD} never-syncs-its-folder"));
    assert_finds(&worse, "rename new → items: never reaches the disk");
}

#[test]
fn a_panic_is_told_with_its_failure_though_the_store_panics_again_as_it_closes() {
    let report = Project::new().run("panics-at-a-failed-sync is-poisoned skips-creation");
    assert_finds(&report, "the sync failed");
    assert!(!report.to_string().contains("poisoned"), "{report}");
}

#[test]
fn a_store_that_is_known_to_lose_data_at_a_power_cut_can_pass() {
    let project = Project::new();
    assert_finds(&project.run("never-syncs-its-folder"), "not kept");
    fs::copy(project.out("baseline.json"), project.path("baseline.json")).unwrap();
    project.run("never-syncs-its-folder").assert_pass();
}

#[test]
fn what_is_skipped_is_not_tried_and_the_report_gives_the_reason() {
    let report = Project::new().run("is-made-in-two-steps panics-at-a-failed-sync skips");
    report.assert_pass();
    let markdown = report.page().markdown();
    for words in [
        "spotless disks",
        "they are slow",
        "while a new store is made",
    ] {
        assert!(markdown.contains(words), "{words}:\n{markdown}");
    }
}

#[test]
fn only_a_barrier_promises_anything_and_a_finding_runs_first_ever_after() {
    let project = Project::new();
    assert_finds(&project.run("promises-too-much"), "not kept");
    let test = fs::read_to_string(project.out("findings/1/test.rs")).unwrap();
    assert!(
        test.contains("Gate::<crate::List>::replay(finding)"),
        "{test}"
    );

    fs::create_dir(project.path("regressions")).unwrap();
    fs::rename(project.out("findings/1"), project.path("regressions/lost")).unwrap();
    let again = project.run("promises-too-much").page().markdown();
    let is_failed_row =
        |line: &str| line.contains("the saved finding lost") && line.ends_with("| 1 |");
    assert!(again.lines().any(is_failed_row), "{again}");
    project.run("").assert_pass();
}

#[test]
fn a_wrong_answer_is_a_finding_with_small_values() {
    let report = Project::new().run("miscounts");
    assert_finds(&report, "Some(1) answers 2, and the model 1");
}

#[test]
fn a_run_that_never_reaches_a_named_place_is_no_pass() {
    let report = Project::new().run("never-compacts");
    assert_eq!(report.verdict(), Verdict::Incomplete, "{report}");
    assert!(
        report
            .to_string()
            .contains("a compaction was never reached")
    );
}

#[test]
fn every_case_can_start_from_the_files_of_an_older_version() {
    let project = Project::new();
    fs::create_dir(project.path("start")).unwrap();
    fs::write(project.path("start/list"), "old").unwrap();
    assert_finds(&project.run(""), "where the model has `[111, 108, 100");
    fs::rename(project.path("start/list"), project.path("start/items")).unwrap();
    project.run("").assert_pass();
}
