//! The fuzz suite: raw bytes into every reader, and sequences with crashes spelled by bytes.
//!
//! `cargo fuzz` steers these bodies by coverage. The gate's own binary is not instrumented, so it
//! replays seeds and random mutations of them.

use crash_replay::{Content, ModelSet, Trace};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::crash::{self, Depth};
use super::model;
use crate::Error;
use crate::queue::DAMAGE_FIRST;
use crate::report::Property;
use crate::store::json::refuse_other_formats;
use crate::verify::case::Case;
use crate::verify::context::Context;
use crate::verify::stage::{Stage, store_files};
use crate::verify::subject::Subject;
use crate::verify::trial::Tally;
use crate::verify::violation::Stop;

/// Pieces of text that readers of JSON Lines tend to get wrong.
const SPLINTERS: [&str; 24] = [
    "\n",
    "\r\n",
    "\r",
    " ",
    "\u{feff}",
    "\u{2028}",
    "\u{85}",
    "\0",
    "\"",
    "\\",
    "\\ud800",
    "\\u0061",
    "{",
    "}",
    "[",
    "]",
    ",",
    "null",
    "1e999",
    "-0",
    ".0",
    "9007199254740993",
    "\"7\":1,",
    "🙂",
];

/// The models take any bytes as lines. The store may instead refuse a batch or a file that it was given
/// in another format, and must then leave that file alone. It must never make such a file itself.
pub(crate) fn raw_bytes<S: Subject>(case: &Case<S>, context: &Context) -> Result<(), Stop> {
    let violation = match model::sequence(case, false, context) {
        Err(Stop::Violation(violation)) if violation.message.contains(DAMAGE_FIRST) => {
            return Ok(());
        }
        Err(Stop::Violation(violation)) if violation.message.contains(Error::NOT_JSON_LINES) => {
            violation
        }
        result => return result,
    };
    let is_foreign = |(path, bytes): &(&String, &Content)| {
        S::is_data(path) && refuse_other_formats(path, bytes).is_err()
    };
    let foreign: Vec<_> = case.files.iter().filter(is_foreign).collect();
    // Of the four properties, only Kept is asserted of an operation that carries a batch.
    if foreign.is_empty() && violation.property != Property::Kept {
        return Err(Stop::Violation(violation));
    }
    let settle = case.after_restart([case.settle_number()]);
    let run = S::Stage::record(case, Trace::new(case.image()), &settle, None, context)?;
    let after = store_files(&run.trace.end().map_err(Stop::unable)?, S::is_data);
    match foreign
        .into_iter()
        .find(|(path, bytes)| after.get(*path).map(Vec::as_slice) != Some(bytes))
    {
        Some((path, _)) => {
            Err(Property::Kept.broken(format!("{path} is not JSON Lines, and was rewritten")))
        }
        None => Ok(()),
    }
}

pub(crate) fn sequence<S: Subject>(case: &Case<S>, context: &Context) -> Result<(), Stop> {
    model::sequence(case, false, context)?;
    if !S::Stage::IN_PROCESS {
        return Ok(()); // Recording such a store takes a traced child process, which is too slow to fuzz with.
    }
    let depth = Depth {
        judged_max: 24,
        ..Depth::sampled(ModelSet::ALL, case.digest(), 24)
    };
    crash::once(case, &depth, context, &mut Tally::default())
}

/// One of `seeds`, changed in a few places.
pub(crate) fn mutation(seeds: &[Vec<u8>], seed: u64) -> Vec<u8> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut bytes = seeds.choose(random).cloned().unwrap_or_default();
    for _ in 0..random.random_range(1..=4) {
        let start = random.random_range(0..=bytes.len());
        let end = bytes
            .len()
            .min(start + *[0, 0, 1, 1, 8, 100].choose(random).unwrap_or(&0));
        let other = seeds.choose(random).map_or(&[][..], Vec::as_slice);
        let replacement = match random.random_range(0..8) {
            0 => vec![],
            1 => vec![random.random()],
            2 => vec![random.random_range(b'0'..=b'9')],
            3 => other[random.random_range(0..=other.len())..].to_vec(),
            _ => SPLINTERS
                .choose(random)
                .map_or(vec![], |splinter| splinter.as_bytes().to_vec()),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}
