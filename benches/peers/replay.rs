//! Crash replay in memory, beside the same on tmpfs, and on one core beside two.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use crashgate::subjects::matrix;
use tempfile::TempDir;

use crate::measure::{crashgate, medians, process, tmpfs};
use crate::table::{Target, row};

const SEQUENCES: usize = 20;

pub fn run() -> Result<()> {
    let folder = tmpfs()?;
    for layout in ["queue", "ledger", "rows"] {
        let mut counts = BTreeSet::new();
        let [in_memory, on_tmpfs] = medians(3, |contender| {
            let place = (contender == 1).then(|| folder.path());
            let started = Instant::now();
            let states = matrix()
                .count_states(layout, SEQUENCES, place)
                .map_err(|why| anyhow!(why))?;
            let time = started.elapsed();
            counts.insert(states);
            Ok(time / states as u32)
        })?;
        ensure!(counts.len() == 1, "different numbers of states were judged");
        row(
            &format!("Crash replay of the {layout}, per state"),
            in_memory,
            ("on tmpfs", on_tmpfs),
            Target::Faster(10.0),
        );
    }

    let (out, mut checks) = (TempDir::new()?, BTreeSet::new());
    let [two, one] = medians(3, |contender| {
        let mut command =
            crashgate("verify --json --suite crash --layout queue,ledger,rows --jobs");
        let (cost, report) = process(
            command
                .args([["2", "1"][contender], "--out"])
                .arg(out.path()),
            None,
        )?;
        checks.insert(serde_json::from_str::<serde_json::Value>(&report)?["checks"].to_string());
        Ok(cost.time)
    })?;
    ensure!(checks.len() == 1, "the counts depend on --jobs");
    row(
        "The quick crash suite on two cores",
        two,
        ("on one", one),
        Target::Faster(1.7),
    );
    Ok(())
}
