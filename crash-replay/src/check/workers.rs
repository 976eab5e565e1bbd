//! Runs commands on several states at a time, and delivers the results in their order.
//!
//! The order makes every verdict independent of `--jobs`.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::iter::{ParallelBridge, ParallelIterator};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::NoVerdict;
use crate::poison::lock;

/// A path of thousands of moves is followed by recursion. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 128 << 20;

/// The threads on which commands run, one for each sandbox.
pub(super) struct Workers(ThreadPool);

/// The results that have overtaken an earlier one, and who takes them.
struct Delivery<T, Take> {
    next: usize,
    waiting: BTreeMap<usize, Result<T, NoVerdict>>,
    take: Take,
    error: Option<NoVerdict>,
}

impl Workers {
    pub fn new(count: usize) -> Result<Self, NoVerdict> {
        let pool = ThreadPoolBuilder::new()
            .num_threads(count)
            .stack_size(STACK_BYTES)
            .build();
        Ok(Self(pool.map_err(std::io::Error::other)?))
    }

    /// Does `work` on one of the threads.
    pub fn on_one<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.install(work)
    }

    /// Does `work` on each item, and passes the results to `take` in the order of the items, until that breaks or the
    /// work fails. Work that had begun on later items by then is thrown away.
    pub fn in_order<Item: Send, T: Send>(
        &self,
        items: impl Iterator<Item = Item> + Send,
        work: impl Fn(Item) -> Result<T, NoVerdict> + Sync,
        take: impl FnMut(T) -> ControlFlow<()> + Send,
    ) -> Result<(), NoVerdict> {
        let has_ended = AtomicBool::new(false);
        let goes_on = || !has_ended.load(Ordering::Relaxed);
        let delivery = Mutex::new(Delivery {
            next: 0,
            waiting: BTreeMap::new(),
            take,
            error: None,
        });
        let mut items = items.enumerate();
        let wanted = std::iter::from_fn(|| goes_on().then(|| items.next()).flatten());
        self.0.install(|| {
            wanted.par_bridge().for_each(|(position, item)| {
                let result = work(item);
                let mut delivery = lock(&delivery);
                if goes_on() && delivery.add(position, result).is_break() {
                    has_ended.store(true, Ordering::Relaxed);
                }
            });
        });
        let delivery = delivery
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        delivery.error.map_or(Ok(()), Err)
    }
}

impl<T, Take: FnMut(T) -> ControlFlow<()>> Delivery<T, Take> {
    fn add(&mut self, position: usize, result: Result<T, NoVerdict>) -> ControlFlow<()> {
        self.waiting.insert(position, result);
        while let Some(result) = self.waiting.remove(&self.next) {
            self.next += 1;
            match result {
                Ok(value) => (self.take)(value)?,
                Err(cause) => {
                    self.error = Some(cause);
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }
}
