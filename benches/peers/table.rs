//! The results, as rows of a Markdown table.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Amount {
    Time(Duration),
    Bytes(u64),
    Count(usize),
}

/// How our amount should compare with the other.
pub enum Target {
    /// Theirs over ours.
    Faster(f64),
    /// Ours over theirs.
    AtMost(f64),
    /// Ours over theirs, for information.
    None,
}

impl From<Duration> for Amount {
    fn from(time: Duration) -> Amount {
        Amount::Time(time)
    }
}

impl Amount {
    fn number(self) -> f64 {
        match self {
            Amount::Time(time) => time.as_secs_f64(),
            Amount::Bytes(bytes) => bytes as f64,
            Amount::Count(count) => count as f64,
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, unit) = match (self, self.number()) {
            (Amount::Count(count), _) => return write!(f, "{count}"),
            (Amount::Bytes(_), bytes) => (bytes / 1e6, "MB"),
            (_, seconds @ 1.0..) => (seconds, "s"),
            (_, seconds @ 0.001..) => (seconds * 1e3, "ms"),
            (_, seconds) => (seconds * 1e6, "µs"),
        };
        let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
        write!(f, "{number:.decimals$} {unit}")
    }
}

pub fn heading() {
    println!("| Work | Ours | Beside | Ratio | Target | |\n| --- | --- | --- | --- | --- | --- |");
}

pub fn row(
    work: &str,
    ours: impl Into<Amount>,
    (peer, theirs): (&str, impl Into<Amount>),
    target: Target,
) {
    let (ours, theirs) = (ours.into(), theirs.into());
    let share = ours.number() / theirs.number();
    let verdict = |is_met| if is_met { "met" } else { "**missed**" };
    let judged = match target {
        Target::Faster(least) => {
            format!(
                "{:.2}× as fast | {least}× | {}",
                1.0 / share,
                verdict(1.0 / share >= least)
            )
        }
        Target::AtMost(most) => {
            format!("{share:.2}× | at most {most}× | {}", verdict(share <= most))
        }
        Target::None => format!("{share:.2}× | |"),
    };
    println!("| {work} | {ours} | {peer}: {theirs} | {judged} |");
}
