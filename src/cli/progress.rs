//! How far a long command has come: a bar on a terminal, and a line now and then in a log.

use std::fmt::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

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
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}{estimate}");
        let write_estimate = |at: &ProgressState, out: &mut dyn Write| {
            if let Some(total) = at.len() {
                _ = out.write_str(&estimate(at.elapsed(), at.pos(), total));
            }
        };
        let style = style
            .expect("the template is valid")
            .with_key("estimate", write_estimate);
        let bar = ProgressBar::new(total).with_style(style);
        let bar = bar.with_message(what).with_finish(ProgressFinish::AndClear);
        Progress {
            bar,
            output,
            last_line: Mutex::new(Instant::now()),
        }
    }

    pub(super) fn add(&self, steps: u64) {
        self.bar.inc(steps);
        self.log();
    }

    /// For work in stages, each with a count and an estimate of its own.
    pub(super) fn set(&self, what: &'static str, done: u64, total: u64) {
        if self.bar.message() != what {
            self.bar.set_message(what);
            self.bar.reset_elapsed();
            self.bar.set_length(total);
        }
        // A total that only keeps one step ahead is an estimate that has been outgrown, and says nothing.
        let is_growing = self.bar.length().is_none_or(|earlier| total > earlier);
        if is_growing && total == done + 1 {
            self.bar.unset_length();
        } else {
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
        self.log();
    }

    fn log(&self) {
        let Progress {
            bar,
            output,
            last_line,
        } = self;
        if bar.is_hidden()
            && let Ok(mut last_line) = last_line.try_lock()
            && last_line.elapsed() >= LINE_GAP_MIN.max(bar.elapsed() / 10)
        {
            *last_line = Instant::now();
            output.warn(self.line());
        }
    }

    fn line(&self) -> String {
        let what = self.bar.message();
        let done = self.bar.position();
        let Some(total) = self.bar.length() else {
            return format!("{what}: {done} so far");
        };
        let estimate = estimate(self.bar.elapsed(), done, total);
        format!("{what}: {done} of {total}{estimate}")
    }
}

/// From the mean pace of the whole stage. indicatif's own follows the last few seconds, and one step
/// of ours can take minutes.
fn estimate(elapsed: Duration, done: u64, total: u64) -> String {
    let seconds = elapsed.as_secs_f64() * total.saturating_sub(done) as f64 / done as f64;
    let left = Duration::try_from_secs_f64(seconds).ok();
    // An estimate of no time at all tells nothing, and is soon outgrown.
    left.filter(|left| left.as_secs() > 0)
        .map(|left| format!(", about {} left in this stage", HumanDuration(left)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_that_is_outgrown_promises_no_end() {
        let progress = Progress::new("recording", 0, Output { json: false });
        progress.set("judging", 19, 20);
        assert!(progress.line().starts_with("judging: 19 of 20"));
        progress.set("judging", 78, 79);
        progress.set("judging", 79, 80);
        assert_eq!(progress.line(), "judging: 79 so far");
    }

    #[test]
    fn the_estimate_follows_the_mean_pace_once_a_step_is_done() {
        assert_eq!(
            estimate(Duration::from_secs(600), 20, 80),
            ", about 30 minutes left in this stage"
        );
        assert_eq!(estimate(Duration::from_secs(600), 0, 80), "");
        assert_eq!(estimate(Duration::ZERO, 0, 0), "");
        assert_eq!(estimate(Duration::from_millis(300), 1, 2), "");
    }
}
