//! Two commands of a store at once, in as many orders as a count allows.

use std::ops::ControlFlow;

use super::referee::Referee;
use super::search::Search;
use super::{RaceSpec, finding_of};
use crate::check::commands::Commands;
use crate::check::workers::Workers;
use crate::recording::unordered_stores;
use crate::{Coverage, Finding, Image, NoVerdict, Program};

pub(in crate::check) struct Bounds {
    pub preemptions: usize,
    pub orders_max: usize,
    pub seed: u64,
}

pub(in crate::check) struct Paired {
    pub schedules: usize,
    /// The finding, and the files that its order leaves.
    pub failing: Option<(Finding, Image)>,
}

/// Each rival comes with its command as it was typed. What the `unheard` ones print, when they succeed, is not compared.
pub(in crate::check) fn pair(
    commands: &Commands,
    workers: &Workers,
    start: &Image,
    rivals: [(Program, String); 2],
    unheard: Vec<usize>,
    bounds: Bounds,
) -> Result<Paired, NoVerdict> {
    let spec = RaceSpec {
        unheard,
        ..RaceSpec::default()
    };
    let (programs, lines): (Vec<_>, Vec<_>) = rivals.into_iter().unzip();
    let referee = Referee::new(commands, start, programs, &spec)?;
    let search = Search {
        referee: &referee,
        workers,
        orders: spec.orders(bounds.preemptions),
        seed: bounds.seed,
    };
    let searched = search.run(|done, _, _| match done < bounds.orders_max {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(Coverage::Sampled),
    })?;
    let mut paired = Paired {
        schedules: searched.schedules,
        failing: None,
    };
    if let Some((mut trial, wrong)) = searched.failing {
        referee.confirm_repeatable()?;
        referee.find_callers(&mut trial.played);
        let finding = finding_of(&referee, &trial, wrong, lines.into_iter())?;
        paired.failing = Some((finding, trial.played.files));
    } else if matches!(searched.stop, Some((Coverage::CutShort, _))) {
        return Err(NoVerdict::Cancelled);
    } else if !searched.unordered.is_empty() {
        return Err(NoVerdict::Unjudgeable(unordered_stores(
            &searched.unordered,
        )));
    }
    Ok(paired)
}
