//! How far a long command has come: a bar on a terminal, and a line now and then in a log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::output::Output;

/// Lines come at each tenth of the time gone, but no closer than this.
const LINE_GAP_MIN: Duration = Duration::from_secs(10);

/// The bar is cleared when this is dropped.
pub(super) struct Progress {
    bar: ProgressBar,
    output: Output,
    last_line: Mutex<Instant>,
}

impl Progress {
    pub(super) fn new(what: &'static str, total: u64, output: Output) -> Progress {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, about {eta} left");
        let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
        let bar = bar.with_message(what).with_finish(ProgressFinish::AndClear);
        Progress { bar, output, last_line: Mutex::new(Instant::now()) }
    }

    pub(super) fn add(&self, steps: u64) {
        self.bar.inc(steps);
        self.log();
    }

    /// For work in stages, each with a count of its own.
    pub(super) fn set(&self, what: &'static str, done: u64, total: u64) {
        if self.bar.message() != what {
            self.bar.set_message(what);
            self.bar.reset_eta();
        }
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.log();
    }

    fn log(&self) {
        let Progress { bar, output, last_line } = self;
        if bar.is_hidden()
            && let Ok(mut last_line) = last_line.try_lock()
            && last_line.elapsed() >= LINE_GAP_MIN.max(bar.elapsed() / 10)
        {
            *last_line = Instant::now();
            let (done, total, left) = (bar.position(), bar.length().unwrap_or(0), HumanDuration(bar.eta()));
            output.warn(format_args!("{}: {done} of {total}, about {left} left", bar.message()));
        }
    }
}
