//! Ends a child process whose store hangs. Its parent then reports that as a violation.
//!
//! Only time inside the store counts, so the gate's own searches may take as long as they need.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::alarm;

use crate::child::HANG_EXIT_CODE;

const POLL: Duration = Duration::from_millis(200);

static CALLS: Mutex<Calls> = Mutex::new(Calls {
    running: Vec::new(),
    last_progress: None,
    alarm_seconds: None,
});

struct Calls {
    /// In a race there are several.
    running: Vec<&'static str>,
    /// When a call last began or ended.
    last_progress: Option<Instant>,
    /// The limit, if the kernel is to enforce it.
    alarm_seconds: Option<u32>,
}

impl Calls {
    fn note_progress(&mut self) {
        self.last_progress = Some(Instant::now());
        match self.alarm_seconds {
            Some(_) if self.running.is_empty() => _ = alarm::cancel(),
            Some(seconds) => _ = alarm::set(seconds),
            None => {}
        }
    }
}

fn calls() -> MutexGuard<'static, Calls> {
    CALLS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A call into the store, which lasts until this is dropped.
pub(super) struct Watched(&'static str);

pub(super) fn watch(call: &'static str) -> Watched {
    let mut calls = calls();
    calls.running.push(call);
    calls.note_progress();
    Watched(call)
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut calls = calls();
        let position = calls.running.iter().rposition(|call| *call == self.0);
        calls
            .running
            .remove(position.expect("it was pushed when it began"));
        calls.note_progress();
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

/// The same with no thread, for a process under the recorder, which would hold each sync for a thread that sleeps.
/// It dies of SIGALRM.
pub(super) fn arm_without_a_thread(limit: Duration) {
    calls().alarm_seconds = Some(limit.as_secs_f64().ceil().max(1.0) as u32);
}
