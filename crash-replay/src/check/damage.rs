//! `--damage`: a flipped bit, or a zeroed block, at each place in the finished files.
//!
//! The read may fail, or show the new data, or the old. Anything else with exit 0 means that it returned damage as
//! data, or silently dropped what came after it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::budget::Stage;
use super::outcome::DamageRuns;
use super::promise::Promise;
use super::session::{Evidence, Session, unless_cancelled};
use crate::search::spread;
use crate::text::shown_path;
use crate::{
    Body, Content, Coverage, Failure, Finding, Image, Ino, ModelSet, NoVerdict, PAGE_BYTES,
};

/// More damaged files than this tell nothing new.
const FINDINGS_MAX: usize = 3;

#[derive(Clone, Copy)]
enum Injury {
    FlippedBit { offset: u64 },
    ZeroedBlock { index: u64 },
}

struct Victim {
    path: PathBuf,
    ino: Ino,
    content: Content,
}

impl Victim {
    fn len(&self) -> u64 {
        self.content.len() as u64
    }

    fn blocks(&self) -> u64 {
        self.len().div_ceil(PAGE_BYTES)
    }

    /// Every injury, with any first few spread over the file. Bytes that are zero are mostly padding, so they come last.
    fn injuries(&self, seed: u64) -> impl Iterator<Item = Injury> + Send {
        let offsets = move || spread(self.content.len(), seed).map(|offset| offset as u64);
        let is_zero = |offset: &u64| self.content.bytes(*offset..offset + 1)[0] == 0;
        let offsets = offsets()
            .filter(move |it| !is_zero(it))
            .chain(offsets().filter(is_zero));
        let mut bits = offsets.map(|offset| Injury::FlippedBit { offset });
        let indices = spread(self.blocks() as usize, seed);
        let mut blocks = indices.map(|index| Injury::ZeroedBlock {
            index: index as u64,
        });
        let mut is_block_turn = false;
        std::iter::from_fn(move || {
            is_block_turn = !is_block_turn;
            let block = is_block_turn.then(|| blocks.next()).flatten();
            block.or_else(|| bits.next())
        })
    }

    fn injured(&self, files: &Image, injury: Injury, seed: u64) -> Image {
        let mut content = self.content.clone();
        match injury {
            Injury::FlippedBit { offset } => {
                let bit = 1 << (offset.wrapping_add(seed) % 8);
                let flipped = content.bytes(offset..offset + 1)[0] ^ bit;
                content.write_bytes(offset, &[flipped]);
            }
            Injury::ZeroedBlock { index } => {
                let zeros = vec![0; content.page(index).len()];
                content.write_bytes(index * PAGE_BYTES, &zeros);
            }
        }
        let mut files = files.clone();
        files
            .node_mut(self.ino)
            .expect("a victim is one of the files")
            .body = Body::File(content);
        files
    }

    fn finding(&self, injury: Injury, failure: Failure) -> Finding {
        let name = shown_path(&self.path);
        let summary = match injury {
            Injury::FlippedBit { offset } => {
                format!("a flipped bit in byte {offset} of {name} goes unnoticed")
            }
            Injury::ZeroedBlock { index } => {
                format!(
                    "a zeroed block at byte {} of {name} goes unnoticed",
                    index * PAGE_BYTES
                )
            }
        };
        let mut finding = Finding::new(failure, ModelSet::EMPTY, summary);
        finding.fix = vec![format!(
            "checksum {name}, or each record of it, and fail on a mismatch; only the last record may be taken for a torn tail"
        )];
        finding
    }
}

/// Reads the finished files with each place damaged in turn, the files taking turns.
pub(super) fn inflict(session: &Session) -> Result<(DamageRuns, Vec<Evidence>), NoVerdict> {
    let files = &session.clean.after;
    let seed = session.check.seed;
    let victims = victims(session);
    let promise = Promise {
        acknowledged: session
            .read
            .expect("--damage has a read")
            .commit_before_last(),
        exited: false,
        is_damaged: true,
        ..session.clean.promise.clone()
    };
    let mut runs = DamageRuns {
        places: victims.iter().map(|it| it.len() + it.blocks()).sum(),
        tried: 0,
        coverage: Coverage::Sampled,
        unnoticed: 0,
    };
    let wanted = session.sample().min(runs.places as usize);
    let of_victim = |(position, victim): (usize, _)| {
        Victim::injuries(victim, seed).map(move |it| (position, it))
    };
    let plan = crate::search::round_robin(victims.iter().enumerate().map(of_victim)).take(wanted);

    let clock = session.budget.begin(Stage::Damage);
    let mut evidence = BTreeMap::new();
    let work = |(position, injury): (usize, Injury)| {
        let injured = victims[position].injured(files, injury, seed);
        let ruling = match session.is_stopped() {
            true => None,
            false => unless_cancelled(session.panel.rule_afresh(&injured, &promise))?,
        };
        Ok(ruling.map(|ruling| (position, injury, injured, ruling.failure)))
    };
    session.workers.in_order(plan, work, |result| {
        let Some((position, injury, injured, failure)) = result else {
            runs.coverage = Coverage::CutShort;
            return ControlFlow::Break(());
        };
        let done = runs.tried as usize;
        let expected = clock.expected(done, wanted);
        (session.check).report_progress("damaging the files", done, expected);
        runs.tried += 1;
        if let Some(failure) = failure {
            runs.unnoticed += 1;
            let finding = victims[position].finding(injury, failure);
            evidence
                .entry(position)
                .or_insert(Evidence::new(finding, injured, promise.clone()));
        }
        let next = clock.next(runs.tried as usize, false);
        next.map_break(|ending| runs.coverage = ending.into())
    })?;
    if runs.tried == runs.places {
        runs.coverage = Coverage::Exhaustive;
    }
    Ok((runs, evidence.into_values().take(FINDINGS_MAX).collect()))
}

/// The finished data files, those that the program changed first.
fn victims(session: &Session) -> Vec<Victim> {
    let clean = session.clean;
    let mut victims = Vec::new();
    for (path, ino) in clean.after.walk() {
        if let Some(content) = clean.after[ino]
            .content()
            .filter(|_| !session.ignored.contains(&path))
        {
            let content = content.clone();
            victims.push(Victim { path, ino, content });
        }
    }
    victims.sort_by_cached_key(|victim| clean.before().file(&victim.path) == Some(&victim.content));
    victims
}
