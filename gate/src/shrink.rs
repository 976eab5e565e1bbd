//! Making a failing case smaller: fewer steps first, and then smaller values.
//!
//! The gate knows a black box's operations only as JSON, so that is where their values shrink. A change that the
//! operation's type refuses costs no run.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

use crate::case::{Case, SetupStep};
use crate::layout::Layout;

/// Each try runs a whole trial. Steps and values each get this many.
const TRIES_MAX: usize = 16;

/// Offers ever smaller cases to `still_fails`, and goes on from each that it accepts.
pub(crate) fn shrink<L: Layout>(
    mut case: Case<L>,
    may_drop_operations: bool,
    mut still_fails: impl FnMut(&Case<L>) -> bool,
) {
    for is_of_values in [false, true] {
        let smaller_cases = |case: &Case<L>| match is_of_values {
            false => with_fewer_steps(case, may_drop_operations),
            true => with_smaller_values(case),
        };
        let mut candidates = smaller_cases(&case);
        // What was refused before an accepted change is likely to be refused after it.
        let mut position = 0;
        for _ in 0..TRIES_MAX {
            match candidates.get(position) {
                None => break,
                Some(smaller) if still_fails(smaller) => {
                    case = smaller.clone();
                    candidates = smaller_cases(&case);
                    position = position.min(candidates.len() / 2);
                }
                Some(_) => position += 1,
            }
        }
    }
}

/// All of a list, its halves, its quarters, and so on down to each item.
fn runs(len: usize) -> impl Iterator<Item = Range<usize>> {
    let sizes = std::iter::successors(Some(len), |size| Some(size / 2));
    sizes.take_while(|&size| size > 0).flat_map(move |size| {
        let starts = (0..len).step_by(size).rev();
        starts.map(move |start| start..len.min(start + size))
    })
}

fn with_fewer_steps<L: Layout>(case: &Case<L>, may_drop_operations: bool) -> Vec<Case<L>> {
    let mut cases = Vec::new();
    let is_droppable = |run: &Range<usize>| may_drop_operations && run.len() < case.ops.len();
    for run in runs(case.ops.len()).filter(is_droppable) {
        let mut smaller = case.clone();
        smaller.ops.drain(run);
        cases.push(smaller);
    }
    for run in runs(case.setup.len()) {
        let mut smaller = case.clone();
        smaller.setup.drain(run);
        cases.push(smaller);
    }
    cases.sort_by_key(|it| it.setup.len() + it.ops.len());
    cases
}

fn with_smaller_values<L: Layout>(case: &Case<L>) -> Vec<Case<L>> {
    let mut cases = Vec::new();
    for position in 0..case.setup.len() + case.ops.len() {
        let mut edited = case.clone();
        let Some(op) = operation_at(&mut edited, position) else {
            continue;
        };
        let values = smaller_values(&serde_json::json!(op));
        for op in values.iter().filter_map(|it| L::Op::deserialize(it).ok()) {
            *operation_at(&mut edited, position).expect("it was there before") = op;
            cases.push(edited.clone());
        }
    }
    cases.sort_by_cached_key(|it| serde_json::to_vec(it).map_or(0, |json| json.len()));
    cases
}

/// Positions count through the setup, and then the operations.
fn operation_at<L: Layout>(case: &mut Case<L>, position: usize) -> Option<&mut L::Op> {
    match position.checked_sub(case.setup.len()) {
        Some(position) => case.ops.get_mut(position),
        None => match &mut case.setup[position] {
            SetupStep::Do(op) => Some(op),
            _ => None,
        },
    }
}

/// `value` with one list, text or number in it made smaller.
fn smaller_values(value: &Value) -> Vec<Value> {
    /// A longer list is data, whose items do not matter one by one.
    const ITEMS_MAX: usize = 4;
    let shorter = |len: usize| {
        [1, len / 2]
            .into_iter()
            .filter(move |it| (1..len).contains(it))
    };
    let mut values: Vec<Value> = match value {
        Value::Number(number) => {
            let whole = number.as_u64().unwrap_or_default() as usize;
            shorter(whole).map(Value::from).collect()
        }
        Value::String(text) => {
            let start = |len| text.chars().take(len).collect::<String>().into();
            shorter(text.chars().count()).map(start).collect()
        }
        Value::Array(items) => {
            let mut values = Vec::from_iter(shorter(items.len()).map(|len| items[..len].into()));
            for (position, item) in items
                .iter()
                .enumerate()
                .filter(|_| items.len() <= ITEMS_MAX)
            {
                values.extend(smaller_values(item).into_iter().map(|smaller| {
                    let mut edited = value.clone();
                    edited[position] = smaller;
                    edited
                }));
            }
            values
        }
        Value::Object(members) => {
            let of_members = members.iter().flat_map(|(name, member)| {
                smaller_values(member).into_iter().map(move |smaller| {
                    let mut edited = value.clone();
                    edited[name] = smaller;
                    edited
                })
            });
            of_members.collect()
        }
        Value::Null | Value::Bool(_) => Vec::new(),
    };
    values.dedup();
    values
}
