//! Orders of which every beginning is a fair sample, so that a search may be stopped at any moment.

use std::collections::VecDeque;

/// Each number below `count` once, with any first few spread evenly over the range.
///
/// Steps of the golden ratio always land in one of the largest gaps. With seed 0 the first number is the
/// last, since the end of a run is where most is at stake.
pub(crate) fn spread(count: usize, seed: u64) -> impl Iterator<Item = usize> + Clone + Send {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    const SEED_SCRAMBLER: u64 = 0x9E37_79B9_7F4A_7C15;

    // A step that shares no factor with the count visits every number.
    let ideal_step = (count as f64 * GOLDEN_RATIO) as usize;
    let step = (ideal_step..).find(|step| are_coprime(*step, count));
    let step = step.expect("one of count - 1 and 1 is coprime");
    let rotation = (seed.wrapping_mul(SEED_SCRAMBLER) >> 32) as usize;
    (0..count).map(move |turn| (count - 1 + rotation + turn * step) % count)
}

fn are_coprime(a: usize, b: usize) -> bool {
    if b == 0 {
        a == 1
    } else {
        are_coprime(b, a % b)
    }
}

/// The first item of each group, then the second of each, and so on. A group is opened only when its turn comes.
pub(crate) fn round_robin<Group: Iterator>(
    groups: impl Iterator<Item = Group>,
) -> impl Iterator<Item = Group::Item> {
    let mut unopened = groups.fuse();
    let mut waiting = VecDeque::new();
    std::iter::from_fn(move || {
        loop {
            let mut group = unopened.next().or_else(|| waiting.pop_front())?;
            if let Some(item) = group.next() {
                waiting.push_back(group);
                return Some(item);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_comes_once_and_a_beginning_leaves_no_wide_gap() {
        for count in 0..200 {
            let mut all: Vec<_> = spread(count, count as u64).collect();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..count));
        }
        let mut first: Vec<_> = spread(1000, 0).take(20).collect();
        assert_eq!(first[0], 999);
        first.sort_unstable();
        assert!(first.windows(2).all(|pair| pair[1] - pair[0] <= 100));
    }
}
