//! What someone at a terminal gets from a long test: signs of life, and a report after Ctrl-C.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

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

/// Runs `work`, which is given the flag that Ctrl-C sets and a way to say how far it is.
pub(super) fn attended<T>(
    subject: &str,
    work: impl FnOnce(Arc<AtomicBool>, &(dyn Fn(&'static str, usize, usize) + Sync)) -> T,
) -> T {
    let _running = Running::begin();
    let status = &Mutex::new(String::from("planning"));
    let progress =
        |stage, done, total| *status.lock().unwrap() = format!("{stage}, {done} of {total} done");
    let (is_working, has_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while has_ended.recv_timeout(SILENCE_MAX) == Err(RecvTimeoutError::Timeout) {
                // The test harness would hold back what `eprintln!` prints until the test is over.
                _ = writeln!(
                    io::stderr(),
                    "crashgate: {subject}: {}",
                    status.lock().unwrap()
                );
            }
        });
        let _is_working = is_working;
        work(CTRL_C.is_pressed.clone(), &progress)
    })
}

/// One run of a gate, until this is dropped.
struct Running;

impl Running {
    fn begin() -> Running {
        count_gates(1);
        Running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        count_gates(-1);
    }
}

fn count_gates(change: isize) {
    let mut running = CTRL_C.running_gates.lock().unwrap();
    *running = running.saturating_add_signed(change);
    CTRL_C.is_idle.store(*running == 0, Ordering::Relaxed);
}
