//! What the oracles can tell apart besides names and bytes, found by trying them on altered files.
//!
//! A copy differs from the files that a real crash leaves: it is made later, its files have other inode numbers,
//! and the search takes two states with the same bytes for one. Most oracles cannot tell. For one that can, the copy is made faithful in that respect,
//! at a cost that the others need not pay.

mod dates;
mod glance;
mod inodes;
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
    /// Whether they must be traced, to be told the inode numbers that the program was.
    pub sees_inode_numbers: bool,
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
    let sandboxes = commands.sandboxes;
    sandboxes.show_identities(true);
    let glancer = Glancer::new(commands, workers, &clean.trace)?;

    // One experiment clears most oracles of both: it has other times, and the copy's own inode numbers.
    let mut sees_inode_numbers = inodes::are_stored(clean);
    sandboxes.show_identities(sees_inode_numbers);
    let mut sees_times = glancer.tells_from_the_ends(dates::with_times_swapped(clean))?;
    if sees_times && !sees_inode_numbers {
        sees_inode_numbers =
            glancer.tells_from_the_ends([clean.before().clone(), clean.after.clone()])?;
        if sees_inode_numbers {
            sandboxes.show_identities(true);
            sees_times = glancer.tells_from_the_ends(dates::with_times_swapped(clean))?;
        }
    }
    let locks = locks::learn(&glancer, clean, commands.spec.restart_after)?;
    commands.adapt_to(Sensitivity {
        locks,
        sees_inode_numbers,
    });
    let dated = dates::dated(clean, sees_times);
    clean.trace.start.dated = dated.clone();
    clean.after.dated = dated;
    Ok(())
}
