//! Tells an actor that polls from one that works.
//!
//! One that polls for something that another holds would keep its turn for ever. It is known by what it does, never
//! by the clock: it has slept, and makes a call again on data that has not changed since the last time.
//!
//! One that only takes a second look, to see that nothing has changed, does just the same and then goes on. So an actor
//! polls only once it has looked again more often than the commands do when they run one after another.

use foldhash::{HashMap, HashSet};

use crate::Digest;
use crate::race::{Call, Footprint, Rules, Verb};

/// With a fresh name for each attempt no call repeats, and this many sleeps on unchanged data show the loop.
const IDLE_NAPS_MAX: usize = 3;
/// A loop with no sleep shows by being refused this often.
const REFUSALS_MAX: usize = 4;
/// Past these limits an actor is taken to poll, though it may not be. A long file takes many reads.
const NAPS_MAX: usize = 64;
const REPEATS_MAX: usize = 100;
const REPEATED_READS_MAX: usize = 20_000;

/// A call, and the data that it met.
type Attempt = (Verb, String, Digest);

/// What one actor has done since another last changed anything that it had looked at.
#[derive(Default)]
pub struct Rounds {
    counts: HashMap<Attempt, Counts>,
    last: Option<Attempt>,
    touched: Footprint,
    naps: usize,
    /// The data at its last sleep, and how many sleeps have met just that.
    idle_naps: (Digest, usize),
    has_napped: bool,
    /// How often it has seemed to poll.
    pub second_looks: usize,
    pub is_polling: bool,
    /// All calls that it has made since it first polled. Others who poll learn nothing from those.
    routine: Option<HashSet<(Verb, String)>>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    made: usize,
    refused: usize,
}

impl Rounds {
    pub fn note_nap(&mut self) {
        self.has_napped = true;
    }

    pub fn note_refusal(&mut self) {
        if let Some(counts) = self.last.as_ref().and_then(|it| self.counts.get_mut(it)) {
            counts.refused += 1;
        }
    }

    fn counts(&self, call: &Call, data: Digest) -> Counts {
        let attempt = (call.verb, call.path.clone(), data);
        self.counts.get(&attempt).copied().unwrap_or_default()
    }

    pub fn is_repeat(&self, call: &Call, data: Digest) -> bool {
        self.counts(call, data).made > 0
    }

    /// Decides whether the actor, which has come to this call, is polling. Tells whether that was a guess.
    pub fn arrive(&mut self, call: &Call, data: Digest, rules: &Rules) -> bool {
        let has_napped = std::mem::take(&mut self.has_napped);
        if has_napped {
            self.naps += 1;
            let earlier = if self.idle_naps.0 == data {
                self.idle_naps.1
            } else {
                0
            };
            self.idle_naps = (data, earlier + 1);
        }
        let counts = self.counts(call, data);
        let seems_to_poll = (has_napped && (counts.made > 0 || self.idle_naps.1 >= IDLE_NAPS_MAX))
            || counts.refused >= REFUSALS_MAX;
        self.second_looks += usize::from(seems_to_poll);
        // A second look may be taken only when there is a rival. To try again what was refused is no such look.
        let is_one_granted = rules.is_fine_grained && counts.refused == 0;
        let second_looks_max = rules.second_looks.max(is_one_granted.into());
        let is_certain = seems_to_poll && self.second_looks > second_looks_max;
        let repeats_max = match call.verb {
            Verb::Read | Verb::List => REPEATED_READS_MAX,
            _ => REPEATS_MAX,
        };
        let is_likely = (has_napped && self.naps >= NAPS_MAX) || counts.made >= repeats_max;
        self.is_polling = is_certain || is_likely;
        if self.is_polling {
            self.routine.get_or_insert_default();
        }
        is_likely && !is_certain
    }

    /// Notes a call that the actor makes. Tells whether it can be news to others who poll.
    pub fn make(&mut self, call: &Call, data: Digest) -> bool {
        let attempt = (call.verb, call.path.clone(), data);
        self.counts.entry(attempt.clone()).or_default().made += 1;
        self.last = Some(attempt);
        self.is_polling = false;
        let routine = self.routine.as_mut();
        routine.is_none_or(|calls| calls.insert((call.verb, call.path.clone())))
    }

    pub fn note_touched(&mut self, touched: &Footprint) {
        self.touched.merge(touched);
    }

    /// Starts afresh if another actor's turn may have changed what this one would see.
    pub fn hear_of(&mut self, touched: &Footprint) {
        if self.touched.conflicts_with(touched) {
            *self = Self {
                routine: self.routine.take(),
                ..Self::default()
            };
        }
    }
}
