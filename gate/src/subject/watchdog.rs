//! Ends a child process whose store hangs. Its parent then reports that as a violation.
//!
//! Only time inside the store counts, so the gate's own searches may take as long as they need.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::child::HANG_EXIT_CODE;

const POLL: Duration = Duration::from_millis(200);

static CALLS: Mutex<Calls> = Mutex::new(Calls {
    running: Vec::new(),
    last_progress: None,
});

struct Calls {
    /// In a race there are several.
    running: Vec<&'static str>,
    /// When a call last began or ended.
    last_progress: Option<Instant>,
}

fn calls() -> MutexGuard<'static, Calls> {
    CALLS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A call into the store, which lasts until this is dropped.
pub(super) struct Watched(&'static str);

pub(super) fn watch(call: &'static str) -> Watched {
    let mut calls = calls();
    calls.running.push(call);
    calls.last_progress = Some(Instant::now());
    Watched(call)
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut calls = calls();
        let position = calls.running.iter().rposition(|call| *call == self.0);
        calls
            .running
            .remove(position.expect("it was pushed when it began"));
        calls.last_progress = Some(Instant::now());
    }
}

/// From now on, the process ends if a call runs for `limit` while no other begins or ends.
pub(super) fn arm(limit: Duration) {
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(POLL);
            let calls = calls();
            let is_overdue = calls
                .last_progress
                .is_some_and(|since| since.elapsed() > limit);
            if is_overdue && let Some(call) = calls.running.last() {
                eprintln!("{call} hangs for more than {limit:?}");
                std::process::exit(HANG_EXIT_CODE);
            }
        }
    });
}
