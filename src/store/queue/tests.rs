//! The queue beside other writers, and what it costs in file calls.

use std::time::Duration;

use super::Queue;
use crate::store::probe::Probe;
use crate::{Batch, Error};
use crashgate_vfs::Call;

const SUPERSEDED: &str = "{\"id\":1}\n{\"id\":1}\n";

fn holding(text: &str) -> (Probe, Queue) {
    let probe = Probe::new();
    probe.put("q", text);
    let queue = Queue::on(probe.disk(), probe.path("q")).keyed_by(["id"]);
    (probe, queue)
}

fn add_a_row(probe: &Probe) -> std::io::Result<()> {
    probe.put("q", probe.text("q") + "{}\n");
    Ok(())
}

#[test]
fn a_compaction_starts_over_for_a_writer_that_ignores_the_lock_and_then_gives_up() {
    let (probe, queue) = holding(SUPERSEDED);
    probe.once(Call::Sync, ".tmp", add_a_row);
    assert!(queue.compact().unwrap().changed);
    assert_eq!(probe.text("q"), "{\"id\":1}\n{}\n");

    let (probe, queue) = holding(SUPERSEDED);
    probe.on(Call::Sync, ".tmp", add_a_row);
    assert!(matches!(queue.compact(), Err(Error::Busy { .. })));
    assert_eq!(probe.text("q"), format!("{SUPERSEDED}{{}}\n{{}}\n{{}}\n"));
}

#[test]
fn a_slow_compaction_renews_its_lease_while_it_reads() {
    let (probe, queue) = holding("{}\n");
    probe.on(Call::Read, "q", |probe| {
        probe.wait(30_000);
        Ok(())
    });
    assert_eq!(queue.compact().unwrap().bytes_after, 3);
    assert_eq!(probe.count(Call::SetAttributes, "sync.lock"), 1);
}

#[test]
fn a_writer_waits_as_long_as_it_is_told_to() {
    let (probe, queue) = holding("");
    probe.put("sync.lock", r#"{"pid":7,"host":"elsewhere"}"#);
    let started_ms = probe.clock_ms();
    assert!(
        queue
            .waiting(Duration::from_secs(1))
            .append(&Batch::from_lines(["{}"]))
            .is_err()
    );
    assert_eq!(probe.clock_ms() - started_ms, 1000);
}

#[test]
fn a_link_into_another_folder_locks_that_folder_too() {
    let probe = Probe::new();
    probe.put("real/q", "");
    std::os::unix::fs::symlink("real/q", probe.path("q")).unwrap();
    Queue::on(probe.disk(), probe.path("q"))
        .append(&Batch::from_lines(["{}"]))
        .unwrap();
    assert_eq!(probe.count(Call::Lock, "real"), 1);
}

#[test]
fn a_damaged_line_that_moves_to_the_start_does_not_become_a_row() {
    let (probe, queue) = holding("{\"id\":1}\n\u{feff}{}\n\u{feff}{}\n{\"id\":1}\n");
    let bytes_after = queue.compact().unwrap().bytes_after;
    assert_eq!(probe.text("q"), "\n\u{feff}{}\n\u{feff}{}\n{\"id\":1}\n");
    let figures = queue.figures().unwrap();
    assert_eq!((figures.bytes, figures.damaged), (bytes_after, 2));
}

#[test]
fn a_diagnosis_counts_everything_and_quotes_five_of_each() {
    let row = |counts: &str| format!("{{\"hour_start\":\"2026-05-14T09:00Z\",{counts}}}\n");
    let diagnose = |text: &str| holding(text).1.doctor().unwrap();
    let found = diagnose(&("torn\n".repeat(7) + &row("\"total_tokens\":-1").repeat(7)));
    assert_eq!((found.figures.damaged, found.damage.len()), (7, 5));
    assert_eq!((found.problems, found.examples.len()), (7, 5));
    assert!(diagnose(&row("\"input_tokens\":0")).is_healthy());
    assert!(!diagnose("torn\n").is_healthy());
    assert!(diagnose(&row("\"input_tokens\":1e999")).examples[0].contains("not a number"));
}
