//! Which files an ingest opens, and that history leaves no mark on the settled bytes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arbitrary::Unstructured;
use crashgate_gate::{Case, Env, Files, Layout, Mount, noise};
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::cases::{arbitrary_files, day_file, ingest, on};
use super::{LedgerSubject, Op};
use crashgate_vfs::{Call, Layer, Watch};

/// Runs `ops` on `files`. Returns the data files that were opened, and those that are left.
fn run(files: Files, ops: &[Op]) -> (BTreeSet<String>, Files) {
    let mount = Mount::simulated(Case::new(LedgerSubject::PLAIN, files, vec![]).image());
    let opened = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = opened.clone();
    let root = mount.root();
    let watch = Watch(move |call, path: &Path| {
        let name = path.strip_prefix(&root).ok().and_then(Path::to_str);
        if let Some(name) = name.filter(|name| call == Call::Open && LedgerSubject::is_data(name)) {
            seen.lock().unwrap().insert(name.to_owned());
        }
    });
    let env = Env::new(watch.over(mount.new_process()), mount.root());
    let mut ledger = LedgerSubject::PLAIN.open(&env);
    for op in ops {
        LedgerSubject::PLAIN.apply(&mut ledger, op).unwrap();
    }
    (
        opened.lock().unwrap().clone(),
        mount.files(LedgerSubject::is_data).unwrap(),
    )
}

fn every_day_of_october() -> Files {
    let mut files: Files = (1..=31)
        .map(|day| {
            (
                day_file(day),
                (on(day, &format!("k{day}"), 1) + "\n").into(),
            )
        })
        .collect();
    files.insert("2026-08.jsonl".into(), Vec::new());
    files
}

#[test]
fn an_ingest_opens_only_its_window() {
    assert_eq!(
        run(every_day_of_october(), &[ingest([on(15, "new", 1)])]).0,
        [14, 15, 16].map(day_file).into()
    );
}

#[test]
fn an_ingest_also_opens_a_misfiled_records_true_day() {
    let mut files = every_day_of_october();
    files.insert(day_file(16), on(25, "stray", 1).into());
    assert_eq!(
        run(files, &[ingest([on(15, "new", 1)])]).0,
        [14, 15, 16, 25].map(day_file).into()
    );
}

#[test]
fn an_ingest_also_opens_the_month_that_it_splits() {
    let mut files = every_day_of_october();
    files.insert("2026-10.jsonl".into(), on(3, "old", 1).into());
    let expected = (1..=31)
        .map(day_file)
        .chain(["2026-10.jsonl".into()])
        .collect();
    assert_eq!(run(files, &[ingest([on(15, "new", 1)])]).0, expected);
}

#[test]
fn any_grouping_and_order_of_the_same_calls_settles_to_the_same_bytes() {
    // A file keeps an infinity or a newer version's record, and only an ingest respells a time.
    let differs_in_a_batch = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        ["1e999", "reviewer", "+0100"]
            .iter()
            .any(|it| text.contains(it))
    };
    for seed in 0..200 {
        let mut start = arbitrary_files(&mut Unstructured::new(&noise(seed))).unwrap();
        start.retain(|_, bytes| !differs_in_a_batch(bytes));
        let (_, mut expected) = run(start.clone(), &[Op::Settle]);
        expected.remove("damaged.log"); // Incoming damage is skipped, not kept.
        let text = String::from_utf8(start.into_values().flatten().collect()).unwrap();
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        lines.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(seed));
        let ingests = lines
            .chunks(1 + seed as usize % 3)
            .map(|group| ingest(group.to_vec()));
        assert_eq!(
            run(
                Files::new(),
                &ingests.chain([Op::Settle]).collect::<Vec<_>>()
            )
            .1,
            expected,
            "seed {seed}"
        );
    }
}
