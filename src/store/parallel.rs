//! Spreading the parts of a large file over the cores.
//!
//! Results are taken in order, and only a few may wait, so memory does not follow the size of the
//! file. A parallel iterator offers no such bound.

use std::num::NonZero;
use std::sync::mpsc::sync_channel;
use std::thread;

use crate::Result;
use crate::store::sizes::Sizes;

/// Beyond this, the one thread that takes the results is the limit.
pub(crate) const WORKERS_MAX: usize = 4;
/// How many results a worker may have waiting.
const AHEAD_MAX: usize = 4;

/// Gives `take` the result of `work` on each part, in order. A single part or worker starts no thread.
pub(crate) fn in_order<P: Sync, R: Send>(
    parts: &[P],
    sizes: Sizes,
    work: impl Fn(&P) -> R + Sync,
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let cores = || thread::available_parallelism().map_or(1, NonZero::get);
    let workers = match parts.len() {
        ..2 => 1,
        _ => sizes.workers.unwrap_or_else(cores).min(WORKERS_MAX),
    };
    if workers < 2 {
        return parts.iter().map(work).try_for_each(take);
    }
    let work = &work;
    thread::scope(|scope| {
        let start = |first| {
            let (sender, results) = sync_channel(AHEAD_MAX);
            let mut own = parts.iter().skip(first).step_by(workers);
            // If no thread can be had, the sender is dropped, and its parts are done below.
            if first < sizes.threads_max {
                _ = thread::Builder::new().spawn_scoped(scope, move || {
                    _ = own.try_for_each(|part| sender.send(work(part)))
                });
            }
            results
        };
        let channels: Vec<_> = (0..workers).map(start).collect();
        let mut turns = parts.iter().zip(channels.iter().cycle());
        turns.try_for_each(|(part, results)| take(results.recv().unwrap_or_else(|_| work(part))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_an_error_stops_the_workers() {
        let (parts, mut taken): (Vec<_>, _) = ((0..1000).collect(), Vec::new());
        let take = |double| {
            taken.push(double);
            if double < 600 {
                Ok(())
            } else {
                Err(crate::Error::refused("here".as_ref(), "enough"))
            }
        };
        let sizes = Sizes {
            workers: Some(3),
            threads_max: 2,
            ..Sizes::REAL
        };
        assert!(in_order(&parts, sizes, |part| part * 2, take).is_err());
        assert_eq!(taken, (0..=600).step_by(2).collect::<Vec<_>>());
    }
}
