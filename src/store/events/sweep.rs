//! The sweep: advances over each thread in turn, resuming where the last one stopped.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::connection::{Access, Tx};
use super::failure::{Attempt, Failure};
use super::lookups::Budget;
use super::progress::Progress;
use super::{Advance, Events, Work};
use crate::{Error, Result};

/// How much one sweep, and each of its transactions, may do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweepOptions {
    /// Stop after this many advances.
    pub max_advances: Option<u64>,
    /// Stop after the first advance that ends later than this.
    pub max_time: Option<Duration>,
    /// Go on until a whole cycle removes nothing.
    pub until_settled: bool,
    /// The rows that one advance may scan: 500, as in bb.
    pub row_limit: u64,
    /// The payload bytes that one advance may read: 1 MiB, as in bb.
    pub byte_budget: u64,
}

impl Default for SweepOptions {
    fn default() -> SweepOptions {
        SweepOptions {
            max_advances: None,
            max_time: None,
            until_settled: false,
            row_limit: 500,
            byte_budget: 1 << 20,
        }
    }
}

/// Why a sweep stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SweepEnd {
    /// It reached the end of the last thread.
    #[default]
    Complete,
    /// It reached its bound. The next sweep goes on from there.
    Bounded,
    /// Another connection went on writing for longer than the sweep would wait. The next sweep goes on from there.
    Busy,
}

/// What a sweep did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sweep {
    /// Why it stopped.
    pub end: SweepEnd,
    /// Advances committed, each as one transaction.
    pub advances: u64,
    /// Their totals.
    #[serde(flatten)]
    pub work: Work,
    /// Where the last one got to.
    pub last: Option<Advance>,
    /// Bytes of whole pages that became free for reuse. The file does not shrink.
    pub freed_bytes: i64,
    /// The longest transaction, in microseconds, with any wait before it and any checkpoint after it.
    pub longest_transaction_us: u64,
}

/// One transaction of a sweep.
struct Step {
    began_cycle: bool,
    /// `None` when no thread was left, which ends the cycle.
    advanced: Option<(Advance, Work)>,
    freed_bytes: i64,
}

impl Events {
    /// Folds settled lifecycles. Each advance waits for another writer as [`waiting`](Events::waiting)
    /// says, but never past `max_time`.
    ///
    /// With a bound, it goes no further than the end of the current cycle over the threads. Without
    /// one, it visits every thread, even if an earlier sweep had stopped half way.
    pub fn sweep(&mut self, options: &SweepOptions) -> Result<Sweep> {
        if options.row_limit == 0 || options.byte_budget == 0 {
            return Err(Error::refused(
                &self.path,
                "the row limit and the byte budget must be at least 1",
            ));
        }
        let needs_whole_cycle =
            options.until_settled || (options.max_advances, options.max_time) == (None, None);
        let mut sweep = Sweep::default();
        let started = Instant::now();
        let mut removed_before_cycle = None;
        while options.max_advances != Some(sweep.advances) {
            let step_started = Instant::now();
            let time_left = options.max_time.map_or(Duration::MAX, |limit| {
                limit.saturating_sub(started.elapsed())
            });
            let step = match self.write(Access::WriteWithin(time_left), |tx| tx.sweep_step(options))
            {
                Err(Error::Busy { .. }) => {
                    return Ok(Sweep {
                        end: SweepEnd::Busy,
                        ..sweep
                    });
                }
                step => step?,
            };
            sweep.longest_transaction_us = sweep
                .longest_transaction_us
                .max(step_started.elapsed().as_micros() as u64);
            sweep.freed_bytes += step.freed_bytes;
            if step.began_cycle {
                removed_before_cycle = Some(sweep.work.removed);
            }
            if let Some((advance, work)) = step.advanced {
                sweep.advances += 1;
                sweep.work.add(work);
                sweep.last = Some(advance);
            } else {
                // A cycle that an earlier sweep began is not a whole one.
                let is_last_cycle =
                    |removed_before| !options.until_settled || removed_before == sweep.work.removed;
                if !needs_whole_cycle || removed_before_cycle.is_some_and(is_last_cycle) {
                    return Ok(sweep);
                }
            }
            if options
                .max_time
                .is_some_and(|limit| started.elapsed() >= limit)
            {
                break;
            }
        }
        Ok(Sweep {
            end: SweepEnd::Bounded,
            ..sweep
        })
    }
}

impl Tx<'_> {
    fn sweep_step(&mut self, options: &SweepOptions) -> Attempt<Step> {
        if !self.schema.has_history {
            let cause = "it has no completed_item_history column, so the program that owns it could not read \
                         the result of a sweep; if it can, add the column with `crashgate events migrate`";
            return Err(Failure::Refused(cause.into()));
        }
        let mut progress = self.progress()?;
        let used_before = self.used_bytes()?;
        let began_cycle = progress.current_thread.is_none() && progress.last_thread.is_empty();
        let advanced = self.advance_from(&mut progress, options)?;
        self.save_progress(&progress)?;
        Ok(Step {
            began_cycle,
            advanced,
            freed_bytes: used_before - self.used_bytes()?,
        })
    }

    fn advance_from(
        &mut self,
        progress: &mut Progress,
        options: &SweepOptions,
    ) -> Attempt<Option<(Advance, Work)>> {
        let thread = match progress.current_thread.take() {
            Some(thread) => thread,
            None => {
                let Some(thread) = self.thread_after(&progress.last_thread)? else {
                    *progress = Progress {
                        cycle: progress.cycle.saturating_add(1),
                        ..Progress::default()
                    };
                    return Ok(None);
                };
                progress.sequence = 0;
                progress.upper_sequence = self.last_sequence(&thread)?;
                thread
            }
        };
        let budget = Budget {
            row_limit: options.row_limit,
            byte_budget: options.byte_budget,
        };
        let (advance, work) =
            self.advance(&thread, progress.sequence, progress.upper_sequence, budget)?;
        if work.removed > 0 {
            self.raise_generation(&thread)?;
        }
        if advance.complete || advance.next_sequence >= progress.upper_sequence {
            progress.last_thread = thread;
            progress.sequence = 0;
        } else {
            progress.current_thread = Some(thread);
            progress.sequence = advance.next_sequence;
        }
        Ok(Some((advance, work)))
    }

    fn used_bytes(&self) -> Attempt<i64> {
        let read = |pragma| {
            self.sql
                .prepare_cached(pragma)?
                .query_row((), |row| row.get::<_, i64>(0))
        };
        let used_pages = read("PRAGMA page_count")? - read("PRAGMA freelist_count")?;
        Ok(used_pages * read("PRAGMA page_size")?)
    }
}
