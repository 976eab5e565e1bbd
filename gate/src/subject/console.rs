//! What someone at a terminal gets from a long test: signs of life, and a report after Ctrl-C.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGINT;
use signal_hook::flag;

const SILENCE_MAX: Duration = Duration::from_secs(15);

/// A handler belongs to the whole process, in which several tests may run at once.
static CTRL_C: LazyLock<CtrlC> = LazyLock::new(|| {
    let ctrl_c = CtrlC::default();
    // With no gate running, and at the second press, it ends the process as it usually does.
    let registered = flag::register_conditional_default(SIGINT, ctrl_c.is_idle.clone())
        .and_then(|_| flag::register_conditional_default(SIGINT, ctrl_c.is_pressed.clone()))
        .and_then(|_| flag::register(SIGINT, ctrl_c.is_pressed.clone()));
    registered.expect("SIGINT can be handled");
    ctrl_c
});

#[derive(Default)]
struct CtrlC {
    is_pressed: Arc<AtomicBool>,
    is_idle: Arc<AtomicBool>,
    running_gates: Mutex<usize>,
}

/// One run of a gate, until this is dropped.
pub(super) struct Console<'a> {
    subject: &'a str,
    last_line: Mutex<Instant>,
}

impl<'a> Console<'a> {
    pub(super) fn open(subject: &'a str) -> Self {
        count_gates(1);
        let last_line = Mutex::new(Instant::now());
        Console { subject, last_line }
    }

    pub(super) fn interrupted(&self) -> Arc<AtomicBool> {
        CTRL_C.is_pressed.clone()
    }

    pub(super) fn progress(&self, stage: &str, done: usize, total: usize) {
        let mut last_line = self.last_line.lock().unwrap();
        if last_line.elapsed() >= SILENCE_MAX {
            *last_line = Instant::now();
            // The test harness would hold back what `eprintln!` prints until the test is over.
            _ = writeln!(
                io::stderr(),
                "crashgate: {}: {stage}, {done} of {total} done",
                self.subject
            );
        }
    }
}

impl Drop for Console<'_> {
    fn drop(&mut self) {
        count_gates(-1);
    }
}

fn count_gates(change: isize) {
    let mut running = CTRL_C.running_gates.lock().unwrap();
    *running = running.saturating_add_signed(change);
    CTRL_C.is_idle.store(*running == 0, Ordering::Relaxed);
}
