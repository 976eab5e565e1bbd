//! Before a pass, the oracles must be seen to reject a state. One that cannot fail proves nothing.
//!
//! The probes are the finished files, spoiled by us.

use std::collections::BTreeSet;

use super::session::Session;
use crate::diagnose::TraceLabels;
use crate::{Body, Image, Ino, Kind, NoVerdict};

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

/// Refuses oracles that accept every probe.
pub(super) fn confirm_oracles_can_fail(session: &Session) -> Result<(), NoVerdict> {
    let clean = session.clean;
    let spec = &session.check.spec;
    // Bytes are compared by our own code, whose tests have seen it fail.
    if !spec.has_commands() {
        return Ok(());
    }
    let mut victims = vec![touched_files(session)];
    // An assert may rightly be about the files that the program must leave alone.
    if spec.assert.is_some() || victims[0].is_empty() {
        let all = clean.after.walk().into_iter().map(|(_, ino)| ino);
        victims.push(
            all.filter(|ino| clean.after[*ino].kind() != Kind::Dir)
                .collect(),
        );
    }
    let spoilings = [Spoiling::Emptied, Spoiling::Junk, Spoiling::Removed];
    let spoiled = victims
        .iter()
        .flat_map(|files| spoilings.map(|how| (files, how)));
    let probes = spoiled.map(|(files, how)| spoil(&clean.after, files, how));
    // The starting files are what a program that only removes files must not leave.
    for probe in probes.chain([clean.before().clone()]) {
        if session
            .panel
            .rule_afresh(&probe, &clean.promise)?
            .failure
            .is_some()
        {
            return Ok(());
        }
    }
    let oracle = match (&spec.read, &spec.assert) {
        (Some(_), Some(_)) => "--read and --assert accept",
        (Some(_), None) => "--read shows the same on",
        (None, _) => "--assert accepts",
    };
    Err(NoVerdict::Unjudgeable(format!(
        "{oracle} the changed files emptied, filled with junk and removed, so no crash state could fail; \
         give an oracle that looks at the data, in the directory where it runs"
    )))
}

/// The finished files that the program made, changed or named.
fn touched_files(session: &Session) -> BTreeSet<Ino> {
    let clean = session.clean;
    let labels = TraceLabels::new(&clean.trace);
    let touched = (0..clean.trace.ops.len()).filter_map(|index| labels.ino(index));
    let is_a_file =
        |ino: &Ino| clean.after[*ino].kind() != Kind::Dir && !clean.after.paths(*ino).is_empty();
    touched.filter(is_a_file).collect()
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
