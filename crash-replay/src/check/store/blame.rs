//! Which of an operation's values its wrong results are due to.
//!
//! One bug often shows with many combinations of values, and two bugs may hide behind one operation. So a value is
//! *blamed* if every call that has it goes wrong, and each blamed value gets one finding.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::calls::Call;

/// Of the `wrong` calls, which are positions among the `listed` ones, those that stand for the rest. Each comes with the
/// place of its blamed value. The earlier calls are preferred.
pub(super) fn representatives(listed: &[Call], wrong: &[usize]) -> Vec<(usize, Option<usize>)> {
    let mut chosen = Vec::new();
    for number in BTreeSet::from_iter(wrong.iter().map(|it| listed[*it].number)) {
        let is_of_it = |call: &usize| listed[*call].number == number;
        let all = Vec::from_iter((0..listed.len()).filter(is_of_it));
        let mut left = Vec::from_iter(wrong.iter().copied().filter(is_of_it));
        let shares =
            |a: usize, b: usize, place: usize| listed[a].values[place] == listed[b].values[place];
        // If every call goes wrong, no value makes a difference.
        let some_are_right = all.iter().any(|it| !wrong.contains(it));
        let is_blamed = |&(call, place): &(usize, usize)| {
            let mut alike = all.iter().filter(|it| shares(**it, call, place));
            some_are_right && alike.all(|it| wrong.contains(it))
        };
        loop {
            let places = |&call: &usize| (0..listed[call].values.len()).map(move |it| (call, it));
            let covered = |&(call, place): &(usize, usize)| {
                Reverse(left.iter().filter(|it| shares(**it, call, place)).count())
            };
            let blamed = left.iter().flat_map(places).filter(is_blamed);
            let Some((call, place)) = blamed.min_by_key(covered) else {
                break;
            };
            chosen.push((call, Some(place)));
            left.retain(|it| !shares(*it, call, place));
        }
        chosen.extend(left.first().map(|it| (*it, None)));
    }
    chosen
}
