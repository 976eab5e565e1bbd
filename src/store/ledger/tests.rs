//! The ledger beside other writers, with own rules, and what it costs in file calls.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Calls, Ledger, Record, Rejection, Rules};
use crate::store::jsonl::LINE_BYTES_MAX;
use crate::store::probe::Probe;
use crate::store::time::DAY_MS;
use crate::{Batch, Error};
use crashgate_vfs::Call;

/// A line is an identity, a day since 1970 and a value, such as `a 1 x`. The greater text wins.
struct Words;

impl Rules for Words {
    fn read<'a>(&self, line: &'a str) -> Result<Record<'a>, Rejection> {
        let [identity, day, value] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err(Rejection::Undated);
        };
        let text = match value.parse() {
            Ok(bytes) => "x".repeat(bytes),
            Err(_) => line.replace('/', "\n"),
        };
        Ok(Record::new(
            identity,
            day.parse::<i64>().unwrap() * DAY_MS,
            text,
        ))
    }

    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool {
        assert_ne!(challenger.text(), holder.text());
        challenger.text() > holder.text()
    }
}

fn holding(files: &[(&str, &str)]) -> (Probe, Ledger<Words>) {
    let probe = Probe::new();
    files
        .iter()
        .for_each(|(name, text)| probe.put(&format!("l/{name}.jsonl"), text));
    let ledger = Ledger::on(probe.disk(), probe.path("l")).with_rules(Words);
    (probe, ledger)
}

#[test]
fn a_record_that_could_not_be_read_back_is_not_stored() {
    let (_probe, ledger) = holding(&[]);
    let plan = |line: &str| ledger.plan_ingest(&Batch::from_lines([line]));
    assert!(
        plan("a 3000000 x")
            .unwrap_err()
            .to_string()
            .contains("undated")
    );
    assert_eq!(plan(&format!("a 1 {LINE_BYTES_MAX}")).unwrap().added, 1);
    for line in ["a 1 x/y", &format!("a 1 {}", LINE_BYTES_MAX + 1)] {
        assert!(
            plan(line)
                .unwrap_err()
                .to_string()
                .ends_with("not one line of at most 64 MiB")
        );
    }
}

#[test]
fn a_reader_starts_over_when_a_file_changes_or_appears_and_then_gives_up() {
    for name in ["l/1970-01-01.jsonl", "l/1970-01-02.jsonl"] {
        let (probe, ledger) = holding(&[("1970-01-01", "a 0 x\n")]);
        let write = move |probe: &Probe| {
            probe.put(name, "a 0 y\n");
            Ok(())
        };
        probe.once(Call::Read, "01.jsonl", write);
        assert_eq!(ledger.read().unwrap().records, ["a 0 y"]);
    }
    let (probe, ledger) = holding(&[("1970-01-01", "a 0 x\n")]);
    probe.on(Call::Read, "01.jsonl", |probe| {
        probe.put(
            "l/1970-01-01.jsonl",
            probe.text("l/1970-01-01.jsonl") + "\n",
        );
        Ok(())
    });
    assert!(matches!(ledger.read(), Err(Error::Busy { .. })));
}

#[test]
fn an_ingest_reads_its_day_and_both_neighbours_and_writes_only_what_it_must() {
    let (probe, ledger) = holding(&[
        ("1970-01-01", "a 0 x\n"),
        ("1970-01-02", "c 1 x\nb 1 x\n"),
        ("1970-01-03", "d 2 x\n"),
        ("1970-01-04", "\n"),
        ("1970-01-05", "e 4 x\n"),
        ("1970-02", "f 40 x\n"),
    ]);
    let changes = ledger
        .ingest(&Batch::from_lines(["d 2 x", "g 2 x"]))
        .unwrap();
    assert_eq!(
        (changes.written, changes.removed),
        (vec!["1970-01-03.jsonl".to_owned()], vec![])
    );
    assert_eq!((changes.added, changes.updated, changes.records), (1, 0, 4));
    assert_eq!(probe.count(Call::Read, ".jsonl"), 3);
    assert_eq!(
        probe.steps(),
        [
            "ledger.arrive.sync-file",
            "ledger.arrive.rename",
            "ledger.arrive.sync-dir"
        ]
    );

    probe.forget();
    ledger.ingest(&Batch::from_lines(["d 2 x"])).unwrap();
    assert_eq!(
        probe.steps(),
        ["ledger.unchanged.sync-file", "ledger.arrive.sync-dir"]
    );
}

#[test]
fn a_day_that_only_loses_is_written_once() {
    let (probe, ledger) = holding(&[("1970-01-01", "c 0 x\na 0 x\nb 0 x\n")]);
    assert_eq!(
        ledger
            .ingest(&Batch::from_lines(["a 1 x"]))
            .unwrap()
            .updated,
        1
    );
    assert_eq!(probe.text("l/1970-01-01.jsonl"), "b 0 x\nc 0 x\n");
    assert_eq!(probe.count(Call::Rename, "01.jsonl"), 1);
    assert!(!probe.steps().contains(&"ledger.split.begin".into()));
}

#[test]
fn splitting_a_month_tidies_its_days_and_no_others() {
    let (probe, ledger) = holding(&[
        ("1970-01", "a 0 x\n"),
        ("1970-01-20", "c 19 x\nb 19 x\n"),
        ("1970-02-01", "e 31 x\nd 31 x\n"),
    ]);
    let changes = ledger.ingest(&Batch::from_lines(["f 30 x"])).unwrap();
    assert_eq!(
        changes.written,
        ["1970-01-01.jsonl", "1970-01-20.jsonl", "1970-01-31.jsonl"]
    );
    assert_eq!((changes.bytes_before, changes.bytes_after), (20, 27));
    assert_eq!(probe.steps()[0], "ledger.split.begin");
}

/// Up to five files, whose lines repeat a few identities, stray from their days or are damaged.
fn untidy_files(seed: u64) -> BTreeMap<&'static str, String> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut pick = |count: usize| rng.random_range(0..count);
    let homes = [
        ("1970-01-01", 0),
        ("1970-01-02", 1),
        ("1970-01-32", 1),
        ("1970-02", 32),
        ("1970-02-02", 32),
        ("1970-03-01", 59),
        ("1970-13", 59),
    ];
    let mut files = BTreeMap::<_, String>::new();
    for _ in 0..5 {
        let (name, home) = homes[pick(homes.len())];
        for _ in 0..pick(4) {
            let day = [home, home, home, home, 0, 31, 45, 59][pick(8)];
            let line = match pick(12) {
                0 => "damage\n".into(),
                _ => format!("k{} {day} v{}\n", pick(8), pick(2)),
            };
            files.entry(name).or_default().push_str(&line);
        }
    }
    files
}

#[test]
fn a_settle_in_groups_says_and_stores_what_a_whole_one_does() {
    for seed in 0..100 {
        let files = untidy_files(seed);
        let texts: Vec<_> = files.iter().map(|(name, text)| (*name, &**text)).collect();
        let [whole, by_file, by_few] = [u64::MAX, 1, 40].map(|group_bytes| {
            let (probe, mut ledger) = holding(&texts);
            ledger.disk.sizes.ledger_group_bytes = group_bytes;
            let planned = ledger.plan_settle().unwrap();
            assert_eq!(ledger.settle().unwrap(), planned);
            let names = ledger.disk.list(&ledger.dir).unwrap().into_iter();
            let stored = names.map(|name| (probe.text(&format!("l/{name}")), name));
            (planned, stored.collect::<Vec<_>>())
        });
        assert_eq!([&by_file, &by_few], [&whole; 2], "{files:?}");
    }
}

#[test]
fn a_settle_in_groups_reads_again_only_the_days_that_share_a_call() {
    let (probe, mut ledger) = holding(&[
        ("1970-01-01", "a 0 x\nb 0 x\n"),
        ("1970-01-02", "c 1 x\n"),
        ("1970-01-03", "a 2 x\n"),
    ]);
    ledger.disk.sizes.ledger_group_bytes = 1;
    assert_eq!(ledger.settle().unwrap().written, ["1970-01-01.jsonl"]);
    assert_eq!(probe.count(Call::Read, "02.jsonl"), 1);
    assert_eq!(
        probe.steps()[3..],
        [
            "ledger.unchanged.sync-file",
            "ledger.arrive.sync-dir",
            "ledger.leave.sync-file",
            "ledger.leave.rename",
            "ledger.leave.sync-dir"
        ]
    );

    probe.forget();
    assert_eq!(ledger.settle().unwrap().records, 3);
    assert_eq!(probe.count(Call::Read, ".jsonl"), 3);
}

#[test]
fn a_failed_sync_among_threads_keeps_the_month_and_leaves_no_temporary_file() {
    let month: String = (0..30).map(|day| format!("k{day} {day} x\n")).collect();
    let (probe, mut ledger) = holding(&[("1970-01", &month)]);
    ledger.disk.sizes.parallel_write_bytes = 1;
    probe.once(Call::Sync, "01-03.jsonl.crashgate.tmp", |_| {
        Err(std::io::Error::other("the disk failed"))
    });
    assert!(ledger.settle().is_err());
    assert_eq!(
        ledger.disk.list(&ledger.dir).unwrap(),
        ["1970-01-01.jsonl", "1970-01-02.jsonl", "1970-01.jsonl"]
    );
    assert_eq!(ledger.settle().unwrap().written.len(), 28);
}

#[test]
fn a_writer_waits_as_long_as_it_is_told_to() {
    let (probe, ledger) = holding(&[]);
    probe.put("l/.lock", "{}");
    let started_ms = probe.clock_ms();
    assert!(ledger.waiting(Duration::from_secs(1)).settle().is_err());
    assert_eq!(probe.clock_ms() - started_ms, 1000);
}

fn call(members: &str) -> String {
    let nulls = "input output cache_read cache_write cache_write_1h reasoning tool_version model cwd git_branch";
    let nulls: String = nulls
        .split(' ')
        .map(|name| format!(r#""{name}":null,"#))
        .collect();
    let names =
        r#""at":"1970-01-01T00:01Z","tool":"codex","key":"k","session_id":"s","repository_id":"r""#;
    format!(r#"{{{nulls}{names},"agent":"main"{members}}}"#)
}

#[test]
fn a_call_is_printed_anew_only_if_it_might_differ() {
    for (members, printed, is_copied) in [
        (r#","z":1,"y":2"#, r#","z":1,"y":2"#, false),
        (r#","z":1,"y":2,"z":3"#, r#","z":3,"y":2"#, true),
        (r#","key":"k","agent":"main""#, "", true),
        (r#","key":"k""#, "", true),
        (r#", "z":1"#, r#","z":1"#, true),
    ] {
        let line = call(members);
        let text = Calls.read(&line).unwrap().text;
        assert_eq!(
            (&*text, matches!(text, Cow::Owned(_))),
            (&*call(printed), is_copied)
        );
    }
}

#[test]
fn calls_rank_by_total_then_time_then_session_then_text() {
    let best_first = [
        r#","input":1,"cache_write":1,"at":"1970-01-01T00:02Z""#,
        r#","output":1,"at":"1970-01-01T00:00Z","session_id":"z""#,
        r#","output":1,"session_id":"a","z":2"#,
        r#","output":1,"z":"🙂""#,
        r#","output":1,"z":"～""#,
    ]
    .map(call);
    let records = best_first.each_ref().map(|line| Calls.read(line).unwrap());
    assert_eq!(records[0].instant_ms(), 120_000);
    for (rank, record) in records.iter().enumerate() {
        for (other_rank, other) in records.iter().enumerate() {
            assert_eq!(
                Calls.beats(record, other),
                rank < other_rank,
                "{rank} and {other_rank}"
            );
        }
    }
}

#[test]
fn a_settle_syncs_the_days_that_it_leaves_as_they_are() {
    for group_bytes in [1, u64::MAX] {
        let (probe, mut ledger) = holding(&[("1970-01-02", "a 1 x\n"), ("1970-01-03", "b 2 x\n")]);
        ledger.disk.sizes.ledger_group_bytes = group_bytes;
        assert!(ledger.settle().unwrap().written.is_empty());
        assert_eq!(probe.count(Call::Sync, ".jsonl"), 2);
    }
}
