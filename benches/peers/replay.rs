//! The explorer, beside the bare cost of the operations that it runs, and the gate on one core beside two.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use crashgate::subjects::matrix;
use tempfile::TempDir;

use crate::measure::{crashgate, medians, process, timed};
use crate::table::{Target, row};

pub fn run() -> Result<()> {
    for layout in ["queue", "ledger", "rows"] {
        // The search has one thread, so its time is processor time.
        let close = || {
            matrix()
                .close(layout, None, true)
                .map_err(|why| anyhow!(why))
        };
        let (time, closures) = timed(close)?;
        let states: usize = closures.iter().map(|it| it.states.len()).sum();
        let transitions: u64 = closures.iter().map(|it| it.transitions).sum();
        let floor: Duration = closures.iter().map(|it| it.time_in_operations).sum();
        let [states, transitions] =
            [states as f64, transitions as f64].map(|count| count / time.as_secs_f64());
        row(
            &format!(
                "The quick closures of the {layout}, at {states:.0} states and {transitions:.0} transitions a second"
            ),
            time,
            ("their operations alone", floor),
            Target::AtMost(3.0),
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
