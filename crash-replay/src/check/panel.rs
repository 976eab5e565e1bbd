//! The oracles of a check together: the one place where what a state shows is held against what was promised.
//!
//! Observations are cached by the digest of every file that an oracle could see, ignored paths included, and of all
//! that it sees of the promise. Leaving anything out of that key would let one state's verdict stand for another.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use super::oracle::{Likeness, Observed, Oracle, Shown};
use super::promise::{Commit, END, KILLED, NextWrite, Promise, START};
use crate::{Digest, Failure, Harm, Image, NoVerdict};

pub(super) struct Panel<'a> {
    oracles: Vec<Box<dyn Oracle + 'a>>,
    /// By oracle, files and promise. Two threads may work out the same one.
    cache: Mutex<HashMap<(usize, Digest, Digest), Observed>>,
}

/// What the panel makes of a state.
#[derive(Default)]
pub(super) struct Ruling {
    pub failure: Option<Failure>,
    /// The earliest result that an oracle took it for.
    pub commit: Option<Commit>,
    /// The positions of the oracles that may have changed the files as they opened them.
    pub recovering: Vec<usize>,
    /// Whether any command had to run.
    pub is_fresh: bool,
}

impl<'a> Panel<'a> {
    pub fn new(oracles: Vec<Box<dyn Oracle + 'a>>) -> Self {
        Self {
            oracles,
            cache: Mutex::default(),
        }
    }

    pub fn oracles(&self) -> &[Box<dyn Oracle + 'a>] {
        &self.oracles
    }

    /// Judges the files that have this digest. They are built only if an oracle has not seen them yet.
    pub fn rule(
        &self,
        digest: Digest,
        files: impl FnOnce() -> Image,
        promise: &Promise,
    ) -> Result<Ruling, NoVerdict> {
        let files = std::cell::LazyCell::new(files);
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_fresh = false;
        let ruling = self.combine(promise, |position, oracle| {
            let key = (position, digest, oracle.sees(promise));
            if let Some(known) = cache().get(&key) {
                return Ok(known.clone());
            }
            is_fresh = true;
            let observed = oracle.observe(&files, promise)?;
            Ok(cache().entry(key).or_insert(observed).clone())
        })?;
        Ok(Ruling { is_fresh, ..ruling })
    }

    /// As [`rule`](Self::rule), for files whose digest is not known yet.
    pub fn rule_on(&self, files: &Image, promise: &Promise) -> Result<Ruling, NoVerdict> {
        self.rule(files.digest(), || files.clone(), promise)
    }

    /// Judges files, trusting no earlier observation.
    pub fn rule_afresh(&self, files: &Image, promise: &Promise) -> Result<Ruling, NoVerdict> {
        self.combine(promise, |_, oracle| oracle.observe(files, promise))
    }

    /// Whether the oracle at this position rejects the files by itself, trusting no earlier observation.
    pub fn is_rejected_by(
        &self,
        position: usize,
        files: &Image,
        promise: &Promise,
    ) -> Result<bool, NoVerdict> {
        let observed = self.oracles[position].observe(files, promise)?;
        Ok(objection(observed.shown, promise).is_some())
    }

    /// All must accept, and the worst objection counts.
    fn combine(
        &self,
        promise: &Promise,
        mut observe: impl FnMut(usize, &dyn Oracle) -> Result<Observed, NoVerdict>,
    ) -> Result<Ruling, NoVerdict> {
        let mut ruling = Ruling::default();
        for (position, oracle) in self.oracles.iter().enumerate() {
            let observed = observe(position, &**oracle)?;
            if observed.has_recovered {
                ruling.recovering.push(position);
            }
            if let Shown::Legal { like, .. } = &observed.shown
                && let Some(Likeness { commit, .. }) = best_likeness(like, promise)
            {
                ruling.commit = Some(ruling.commit.map_or(commit, |other| other.min(commit)));
            }
            match objection(observed.shown, promise) {
                Some(failure) if failure.kind == Harm::Corrupt => {
                    ruling.failure = Some(failure);
                    break;
                }
                failure => ruling.failure = ruling.failure.or(failure),
            }
        }
        Ok(ruling)
    }
}

/// Why a state that shows this breaks the promise, if it does.
fn objection(shown: Shown, promise: &Promise) -> Option<Failure> {
    match shown {
        Shown::Holds => None,
        // Noticing damage is all that can be asked.
        Shown::Refused(_) | Shown::WrongAfterNextWrite(_) if promise.is_damaged => None,
        Shown::WrongAfterNextWrite(symptom) => Some(Failure {
            is_of_next_write: true,
            ..Failure::new(Harm::Corrupt, symptom)
        }),
        Shown::Refused(symptom) | Shown::Hung(symptom) => {
            Some(Failure::new(Harm::Corrupt, symptom))
        }
        Shown::Wrong(symptom) => Some(Failure {
            is_readable: true,
            ..Failure::new(Harm::Corrupt, symptom)
        }),
        Shown::Legal { like, words } => objection_to_result(&like, words, promise),
    }
}

/// The most that a state can be taken for: the latest of these results whose writes had begun.
fn best_likeness(like: &[Likeness], promise: &Promise) -> Option<Likeness> {
    let possible = like.iter().filter(|it| promise.has_begun(it.commit));
    // If the write of `--then` cannot be told from a commit of the program, the state gets the benefit of both.
    possible.copied().reduce(|best, other| Likeness {
        commit: best.commit.max(other.commit),
        has_next_write: best.has_next_write || other.has_next_write,
    })
}

fn objection_to_result(
    like: &[Likeness],
    words: Option<String>,
    promise: &Promise,
) -> Option<Failure> {
    let Some(shown) = best_likeness(like, promise) else {
        let symptom = format!(
            "{}, whose writes had not begun",
            result_in_words(like[0].commit)
        );
        return Some(Failure::new(Harm::Corrupt, symptom));
    };
    if shown.commit < promise.required() {
        let mut symptom = words.unwrap_or_else(|| result_in_words(shown.commit));
        if promise.items.is_empty() {
            symptom += &what_is_lost(shown.commit, promise);
        }
        let was_durable = shown.commit < promise.durable;
        if was_durable {
            symptom += "; that had been on the disk, so no crash undid it";
        }
        // Nor is damage that silently cuts off commits an undoing that a user would allow.
        let harm = match was_durable || promise.is_damaged {
            true => Harm::Corrupt,
            false => Harm::Undone,
        };
        return Some(Failure::new(harm, symptom));
    }
    let lacks_next_write = !shown.has_next_write && promise.next_write == NextWrite::Acknowledged;
    let symptom = "read lacks the write of --then, which had exited 0";
    lacks_next_write.then(|| Failure::new(Harm::Undone, symptom))
}

fn result_in_words(commit: Commit) -> String {
    match commit {
        START => "read shows the old data".into(),
        END => "read shows the new data".into(),
        KILLED => "read shows less than the server did before it was killed".into(),
        commit => format!("read shows the data of commit {commit}"),
    }
}

/// `, so commits 3 to 5 are lost`. Nothing, if only the exit promised more than the state shows.
fn what_is_lost(shown: Commit, promise: &Promise) -> String {
    assert!(shown != END, "nothing comes after the end");
    let acknowledged = promise.acknowledged;
    match acknowledged.saturating_sub(shown) {
        0 if promise.exited => String::new(),
        0 => ", though it showed more after the first crash".into(),
        1 => format!(", so commit {acknowledged} is lost"),
        _ => format!(", so commits {} to {acknowledged} are lost", shown + 1),
    }
}
