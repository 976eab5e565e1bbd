//! What the oracles can tell apart besides names and bytes, found by trying them on altered files.
//!
//! A copy differs from the files that a real crash leaves: it is made later, and the search takes two states with
//! the same bytes for one. Most oracles cannot tell. For one that can, the copy is made faithful in that respect,
//! at a cost that the others need not pay.

mod dates;
mod glance;
mod locks;

use serde::{Deserialize, Serialize};

use super::clean_run::CleanRun;
use super::commands::Commands;
use super::workers::Workers;
use crate::NoVerdict;
use glance::Glancer;
use locks::Locks;

/// How states must be shown to the oracles. It is saved with each finding, so it only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sensitivity {
    pub locks: Locks,
}

/// Tries the oracles. From then on `commands` shows states to suit them, and the states of `clean` hold the times
/// that matter.
pub(super) fn learn(
    commands: &Commands,
    workers: &Workers,
    clean: &mut CleanRun,
) -> Result<(), NoVerdict> {
    // Our own comparison of bytes looks at nothing else.
    if !commands.spec.has_commands() {
        return Ok(());
    }
    let glancer = Glancer::new(commands, workers, &clean.trace)?;
    let dated = dates::learn(&glancer, clean)?;
    let locks = locks::learn(&glancer, clean, commands.spec.restart_after)?;
    commands.adapt_to(Sensitivity { locks });
    clean.trace.start.dated = dated.clone();
    clean.after.dated = dated;
    Ok(())
}
