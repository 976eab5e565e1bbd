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
use crate::syscall::SyscallKind;
use crate::{Image, NoVerdict, Program, Trace};
use glance::Glancer;
use locks::Locks;

/// How states must be shown to the oracles. It is saved with each finding, so it only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sensitivity {
    pub locks: Locks,
    /// Whether they must be traced, to be told the inode numbers that the program was.
    pub sees_inode_numbers: bool,
    /// Whether files that differ only in their times are different states.
    pub sees_times: bool,
}

/// A run with no crash, to experiment on.
pub(super) struct WholeRun<'a> {
    pub trace: &'a Trace,
    pub after: &'a Image,
}

impl WholeRun<'_> {
    fn before(&self) -> &Image {
        &self.trace.start
    }
}

/// Tries the oracles. From then on `commands` shows states to suit them, and the states of `clean` hold the times
/// and the inode numbers that matter.
pub(super) fn learn(
    commands: &Commands,
    workers: &Workers,
    clean: &mut CleanRun,
) -> Result<(), NoVerdict> {
    // Our own comparison of bytes looks at nothing else.
    if !commands.spec.has_commands() {
        return Ok(());
    }
    let run = WholeRun {
        trace: &clean.trace,
        after: &clean.after,
    };
    let then = commands
        .spec
        .then
        .as_deref()
        .map(|line| commands.shell(line));
    let sensitivity = experiment(commands, workers, &run, then)?;
    let dated = dates::dated(&run, sensitivity.sees_times);
    for files in [&mut clean.trace.start, &mut clean.after] {
        files.dated = dated.clone();
        files.is_numbered = sensitivity.sees_inode_numbers;
    }
    commands.adapt_to(sensitivity);
    Ok(())
}

/// The same for a store, whose operations meet each state as well as its read does. Each comes with one run of it.
pub(super) fn learn_of_operations(
    commands: &Commands,
    workers: &Workers,
    operations: &[(Program, WholeRun)],
) -> Result<(), NoVerdict> {
    let ignored = commands.spec.ignored_paths()?;
    let mut all = Sensitivity::default();
    for (program, run) in operations {
        let of_one = experiment(commands, workers, run, Some(program.clone()))?;
        // Any save in place empties an empty file in a new store, and that records no progress.
        let mut deliberate = run.trace.clone();
        deliberate
            .ops
            .retain(|op| op.syscall.kind != SyscallKind::IdleTruncate);
        let is_data = |ino| {
            run.after
                .paths(ino)
                .iter()
                .any(|path| !ignored.contains(path))
        };
        let leaves_a_stamp = dates::last_touched(&deliberate).into_iter().any(is_data);
        all.sees_times |= of_one.sees_times || leaves_a_stamp;
        all.sees_inode_numbers |= of_one.sees_inode_numbers;
        all.locks.extend(of_one.locks);
    }
    commands.adapt_to(all);
    Ok(())
}

fn experiment(
    commands: &Commands,
    workers: &Workers,
    run: &WholeRun,
    then: Option<Program>,
) -> Result<Sensitivity, NoVerdict> {
    let sandboxes = commands.sandboxes;
    sandboxes.show_identities(true);
    let glancer = Glancer::new(commands, workers, run.trace, then)?;

    // One experiment clears most oracles of both: it has other times, and the copy's own inode numbers.
    let mut sees_inode_numbers = inodes::are_stored(run);
    sandboxes.show_identities(sees_inode_numbers);
    let mut sees_times = glancer.tells_from_the_ends(dates::with_times_swapped(run))?;
    if sees_times && !sees_inode_numbers {
        sees_inode_numbers =
            glancer.tells_from_the_ends([run.before().clone(), run.after.clone()])?;
        if sees_inode_numbers {
            sandboxes.show_identities(true);
            sees_times = glancer.tells_from_the_ends(dates::with_times_swapped(run))?;
        }
    }
    // A cache that agrees with its source reads the same whatever its time, so both ends may hide that times matter.
    sees_times = sees_times
        || glancer.tells_any_apart(dates::with_bytes_behind(run, glancer.opened.inodes()))?;
    Ok(Sensitivity {
        locks: locks::learn(&glancer, run, commands.spec.restart_after)?,
        sees_inode_numbers,
        sees_times,
    })
}
