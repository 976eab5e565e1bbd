//! Before a pass, each oracle must be seen to reject a state by itself. One that cannot fail proves nothing.
//!
//! The probes are the finished files, spoiled by us. A reader may heal all of that, so an oracle that accepts them
//! is also shown what the program could leave if it never synced.

use std::collections::BTreeSet;

use super::oracle::OracleKind;
use super::promise::{NextWrite, Promise};
use super::session::Session;
use crate::diagnose::TraceLabels;
use crate::{
    Body, Faults, Image, Ino, Kind, ModelSet, NoVerdict, OpKind, Options, State, StateSpace, Trace,
};

/// So many states of the program without its syncs are shown to an oracle that accepts every probe.
const UNSYNCED_STATES_MAX: usize = 100;
/// A `--then` that does nothing to whole files is tried on so many crash states, and stopped at so many places.
const NEXT_WRITE_TRIES_MAX: usize = 20;
/// Enough to wreck any format. The rest of a larger file is cut off.
const JUNK_BYTES_MAX: usize = 1 << 20;
/// With no newline, it is a torn tail too.
const JUNK: &[u8] = b"crashgate probe \x01\xFE ";

#[derive(Clone, Copy)]
enum Spoiling {
    Emptied,
    Junk,
    Removed,
}

/// Refuses a check in which any oracle, or `--then`, cannot fail. `survivors` are crash states that passed.
pub(super) fn confirm_oracles_can_fail(
    session: &Session,
    survivors: &[State],
) -> Result<(), NoVerdict> {
    for (position, oracle) in session.panel.oracles().iter().enumerate() {
        let kind = oracle.kind();
        if rejects_a_probe(session, position, kind)? || rejects_unsynced_run(session, position)? {
            continue;
        }
        let give_another = "give an oracle that looks at the data, in the directory where it runs";
        let (accepts, advice) = match kind {
            OracleKind::Read => ("--read shows the same on", give_another),
            OracleKind::Assert => ("--assert accepts", give_another),
            OracleKind::Files => (
                "the comparison of bytes accepts",
                "see that --ignore-path leaves the data in, or give --read",
            ),
        };
        return Err(NoVerdict::Unjudgeable(format!(
            "{accepts} the changed files emptied and filled with junk, and all that the program could leave \
             without its syncs, so no crash state could fail; {advice}"
        )));
    }
    if session.check.spec.then.is_some() && !next_write_can_fail(session, survivors)? {
        return Err(NoVerdict::Unjudgeable(
            "--then changes nothing that the oracles look at, and never fails, so it tests nothing; \
             give a command that writes to the data, in the directory where it runs"
                .into(),
        ));
    }
    Ok(())
}

/// The promise under which an oracle judges by itself, with no `--then` to fail in its place.
fn without_next_write(session: &Session, promise: Promise) -> Promise {
    let next_write = match session.check.spec.then {
        Some(_) => NextWrite::UnderWay,
        None => NextWrite::NotBegun,
    };
    Promise {
        next_write,
        ..promise
    }
}

fn rejects_a_probe(
    session: &Session,
    position: usize,
    kind: OracleKind,
) -> Result<bool, NoVerdict> {
    let clean = session.clean;
    let (changed, has_written) = changed_files(&clean.trace, &clean.after);
    let mut spoilings = vec![Spoiling::Emptied, Spoiling::Junk];
    // A read that only lists names sees nothing of what the program wrote into the files.
    if kind != OracleKind::Read || !has_written {
        spoilings.push(Spoiling::Removed);
    }
    let mut victims = vec![changed];
    // An assert may rightly be about the files that the program must leave alone.
    if kind == OracleKind::Assert || victims[0].is_empty() {
        let all = clean.after.walk().into_iter().map(|(_, ino)| ino);
        victims.push(
            all.filter(|ino| clean.after[*ino].kind() != Kind::Dir)
                .collect(),
        );
    }
    let spoiled = victims.iter().flat_map(|files| {
        let spoil_them = move |how: &Spoiling| spoil(&clean.after, files, *how);
        spoilings.iter().map(spoil_them)
    });
    let promise = without_next_write(session, clean.promise.clone());
    // The starting files are what a program that only removes files must not leave.
    for probe in spoiled.chain([clean.before().clone()]) {
        if session.panel.is_rejected_by(position, &probe, &promise)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn rejects_unsynced_run(session: &Session, position: usize) -> Result<bool, NoVerdict> {
    let mut unsynced = session.clean.trace.clone();
    (unsynced.ops).retain(|op| op.kind.is_change() || matches!(op.kind, OpKind::Mark(_)));
    let options = Options {
        models: ModelSet::ALL,
        states_max: usize::MAX,
        seed: 0,
        ..session.options()
    };
    let space = StateSpace::new(&unsynced, &options)?;
    for state in space.states().take(UNSYNCED_STATES_MAX) {
        let promise = without_next_write(session, Promise::default().until(&state));
        if session
            .panel
            .is_rejected_by(position, &state.image(), &promise)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `--then` writes to something that an oracle looks at, or is ever kept from its work.
fn next_write_can_fail(session: &Session, survivors: &[State]) -> Result<bool, NoVerdict> {
    let clean = session.clean;
    let commands = session.commands;
    let then = commands.spec.then.as_deref().expect("it was given");
    let script = commands.script(vec![commands.shell(then)]);
    let record = |files: &Image| commands.with(files, |it| it.record(&script, Faults::Off));
    let whole = [
        (clean.after.clone(), clean.promise.clone()),
        (clean.before().clone(), Promise::default()),
    ];
    let crashed = survivors.iter().take(NEXT_WRITE_TRIES_MAX);
    let crashed = crashed.map(|state| (state.image(), Promise::default().until(state)));
    for (files, promise) in whole.into_iter().chain(crashed) {
        let recording = record(&files)?;
        if !recording.output().exit.success() {
            return Ok(true);
        }
        let written = recording.trace.end()?;
        let (changed, _) = changed_files(&recording.trace, &written);
        // Without its write a state may well be an earlier result, and is wrong only because that write was promised.
        let mut promise = Promise {
            next_write: NextWrite::Acknowledged,
            ..promise
        };
        let printed = promise.stdout.len() as u64;
        (promise.stdout).write_bytes(printed, &recording.output().stdout);
        for how in [Spoiling::Emptied, Spoiling::Junk, Spoiling::Removed] {
            let probe = spoil(&written, &changed, how);
            if !changed.is_empty() && session.panel.rule_on(&probe, &promise)?.failure.is_some() {
                return Ok(true);
            }
        }
    }
    // One that only takes a lock fails on what it leaves itself when it is stopped.
    let own = record(&clean.after)?.trace;
    let is_after_a_change = |point: &usize| own.ops[point - 1].kind.is_change();
    for point in (1..=own.ops.len())
        .filter(is_after_a_change)
        .take(NEXT_WRITE_TRIES_MAX)
    {
        if !record(&own.image_at(point)?)?.output().exit.success() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The files at the `end` of a trace that it made, changed or named, and whether it wrote bytes to any of them.
fn changed_files(trace: &Trace, end: &Image) -> (BTreeSet<Ino>, bool) {
    let labels = TraceLabels::new(trace);
    let is_a_file = |ino: &Ino| end[*ino].kind() != Kind::Dir && !end.paths(*ino).is_empty();
    let file_of = |index: usize| labels.ino(index).filter(is_a_file);
    let changes = (0..trace.ops.len()).filter(|index| labels.op(*index).is_change());
    let writes_a_file =
        |index: usize| matches!(labels.op(index), OpKind::Write { .. }) && file_of(index).is_some();
    let has_written = changes.clone().any(writes_a_file);
    (changes.filter_map(file_of).collect(), has_written)
}

fn spoil(files: &Image, victims: &BTreeSet<Ino>, how: Spoiling) -> Image {
    let mut spoiled = files.clone();
    for &ino in victims {
        let node = spoiled.node_mut(ino).expect("a victim is one of the files");
        match (how, &mut node.body) {
            (Spoiling::Emptied, Body::File(content)) => content.set_len(0),
            (Spoiling::Junk, Body::File(content)) => {
                let len = content.len().clamp(JUNK.len(), JUNK_BYTES_MAX);
                *content = JUNK
                    .iter()
                    .copied()
                    .cycle()
                    .take(len)
                    .collect::<Vec<_>>()
                    .into();
            }
            (Spoiling::Removed, _) => files[ino]
                .names()
                .iter()
                .for_each(|at| spoiled.bind(at, None)),
            _ => {}
        }
    }
    spoiled
}
