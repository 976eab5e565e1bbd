//! Crash replay by the clock, for the benchmark.

use std::path::Path;
use std::time::{Duration, Instant};

use crash_replay::ModelSet;

use super::context::Context;
use super::generate::try_random_cases;
use super::subject::Subject;
use super::subjects::layout_named;
use super::suites::crash::Depth;
use super::trial::{Tally, Trial};
use super::violation::Stop;

/// How long the crash states of some random sequences take to find and judge, and how many they are.
/// They are judged in memory, or else on real files below `folder`.
pub fn time_replay(
    layout: &str,
    sequences: usize,
    folder: Option<&Path>,
) -> Result<(Duration, usize), String> {
    let layout = layout_named(layout).ok_or("no such layout")?;
    let (started, context) = (
        Instant::now(),
        Context {
            states_in: folder.map(Into::into),
            ..Context::default()
        },
    );
    match layout.count_states(sequences, &context) {
        Ok(states) => Ok((started.elapsed(), states)),
        Err(Stop::Violation(violation)) => Err(violation.message),
        Err(Stop::Unable(why)) => Err(why),
        Err(Stop::Interrupted) => Err("interrupted".into()),
    }
}

pub(super) fn count_states<S: Subject>(sequences: usize, context: &Context) -> Result<usize, Stop> {
    let (trial, mut tally) = (
        Trial::Crash {
            depth: Depth::sampled(ModelSet::ALL, 1, 1000),
        },
        Tally::default(),
    );
    try_random_cases::<S>(&S::FAMILIES[0], 1, sequences, &mut tally, |case, tally| {
        trial.run(case, context, tally)
    })
    .map_err(|stopped| stopped.1)?;
    Ok(tally.cases.len() + tally.tears.len())
}
