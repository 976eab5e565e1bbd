//! The findings that a team lives with, and the `baseline.json` that lists them.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::page::{Block, Phrase};
use super::text::counted;
use super::{Report, SCHEMA};
use crate::error::Result;
use crate::signature::Signature;

pub(super) const BASELINE_FILE: &str = "baseline.json";

/// One entry of a baseline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Known {
    #[serde(flatten)]
    pub signature: Signature,
    /// What was seen when it was found. It is for people, and is never compared.
    pub example: String,
    /// How many states and runs showed it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub times: u64,
}

#[derive(Serialize, Deserialize)]
struct Baseline {
    schema: u32,
    known: Vec<Known>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

pub(crate) fn read_baseline(file: &Path) -> Result<Vec<Known>> {
    let refuse = |cause: &dyn std::fmt::Display| {
        let file = file.display();
        format!(
            "cannot use {file} as a baseline: {cause}; give a copy of the {BASELINE_FILE} of an earlier run"
        )
    };
    let text = fs::read_to_string(file).map_err(|cause| refuse(&cause))?;
    let baseline: Baseline = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| refuse(&cause))?;
    Ok(baseline.known.into_iter().map(Known::uncounted).collect())
}

impl Known {
    fn uncounted(self) -> Known {
        Known { times: 0, ..self }
    }
}

impl Report {
    /// `positions` are among all that a job went on past. Those beyond the baseline are its own new findings.
    pub(crate) fn count_known(&mut self, positions: &[usize]) {
        for &position in positions {
            if let Some(known) = self.known.get_mut(position) {
                known.times += 1;
            }
        }
    }

    /// How many of the baseline's findings showed in this run.
    pub fn known_findings(&self) -> usize {
        self.known.iter().filter(|known| known.times > 0).count()
    }

    /// Whether this run has met a known finding in which a power cut takes acknowledged data.
    pub(crate) fn has_met_a_known_loss(&self) -> bool {
        let mut met = self.known.iter().filter(|known| known.times > 0);
        met.any(|known| known.signature.is_loss_at_a_power_cut())
    }

    /// Writes the baseline that would accept all that this run saw, and all that its own baseline did.
    pub(super) fn write_baseline(&self, out: &Path) -> io::Result<()> {
        let new = self.findings.iter().filter_map(|finding| {
            Some(Known {
                signature: finding.signature.clone()?,
                example: finding.summary.clone(),
                times: 0,
            })
        });
        let known = self.known.iter().cloned().map(Known::uncounted).chain(new);
        let baseline = Baseline {
            schema: SCHEMA,
            known: known.collect(),
        };
        let json = serde_json::to_string_pretty(&baseline)? + "\n";
        fs::write(out.join(BASELINE_FILE), json)
    }

    pub(super) fn known_in_words(&self) -> Option<String> {
        let (all, seen) = (self.known.len(), self.known_findings());
        let times: u64 = self.known.iter().map(|known| known.times).sum();
        (all > 0).then(|| {
            format!(
                "The baseline accepts {}. This run met {seen} of them, {} in all, and tried nothing beyond those places.",
                counted(all, "known finding"),
                counted(times, "time"),
            )
        })
    }

    pub(super) fn known_table(&self) -> Block {
        let row = |known: &Known| {
            vec![
                Phrase::plain(&known.signature),
                Phrase::plain(&known.example),
                Phrase::Count(known.times),
            ]
        };
        Block::table(
            &["Known finding", "Example", "Times"],
            self.known.iter().map(row),
        )
    }
}
