//! A finding on disk, with all that it takes to run it again.
//!
//! It holds the case itself and not a seed, so it still replays after the generators have changed.

use std::io;
use std::path::Path;

use crash_replay::Image;
use serde::{Deserialize, Serialize};

use crate::advice;
use crate::case::Case;
use crate::context::Context;
use crate::error::Result;
use crate::layout::Layout;
use crate::mount::store_files;
use crate::report::{Finding, SCHEMA, Suite};
use crate::subprocess;
use crate::suites::tally::Tally;
use crate::trial::Trial;
use crate::violation::{Stop, Violation};

/// What the gate's `finding.json` holds.
#[derive(Serialize, Deserialize)]
pub struct SavedFinding {
    schema: u32,
    /// `verify`. The findings of `check` share the file's name.
    source: String,
    #[serde(flatten)]
    pub(crate) finding: Finding,
    pub(crate) trial: Trial,
    case: serde_json::Value,
    state: Option<Image>,
}

impl SavedFinding {
    pub(crate) fn new<L: Layout>(
        suite: Suite,
        scenario: &str,
        trial: &Trial,
        case: &Case<L>,
        violation: Violation,
        context: &Context,
    ) -> Self {
        // After a fault, syncs that happen to hide the loss are not the cure.
        let causes = if violation.causes.is_empty() || violation.fault.is_some() {
            vec![advice::suggestion(suite, &violation)]
        } else {
            violation.causes
        };
        SavedFinding {
            schema: SCHEMA,
            source: "verify".into(),
            finding: Finding {
                suite,
                layout: context.layout.clone(),
                scenario: scenario.into(),
                plant: context.bug_name(),
                property: violation.property,
                summary: violation.message,
                account: violation.account,
                crash: violation.crash,
                causes,
                folder: None,
                test: context.test.clone(),
                saved: None,
            },
            trial: trial.clone(),
            case: serde_json::json!(case),
            state: violation.state,
        }
    }

    /// The finding for a report, which saves all this when it is written.
    pub(crate) fn for_report(&self) -> Finding {
        let json = serde_json::to_vec(self).expect("a finding can be written as JSON");
        Finding {
            saved: Some(json),
            ..self.finding.clone()
        }
    }

    /// Writes the store's files as they were when the violation showed. False if there are none.
    pub fn write_state(&self, dir: &Path) -> io::Result<bool> {
        let Some(state) = &self.state else {
            return Ok(false);
        };
        Image::from_files(store_files(state, |_| true)).write_to(dir)?;
        Ok(true)
    }

    pub(crate) fn case<L: Layout>(&self) -> serde_json::Result<Case<L>> {
        Case::deserialize(&self.case)
    }

    /// Runs the trial again on today's code, and diagnoses it. `None` if it no longer fails.
    pub(crate) fn replay<L: Layout>(&self, context: &Context) -> Result<Option<SavedFinding>> {
        let case: Case<L> = self.case()?;
        let context = &Context {
            diagnoses: true,
            ..context.clone()
        };
        match subprocess::run(&self.trial, &case, context, &mut Tally::default()) {
            Ok(()) => Ok(None),
            Err(Stop::Violation(violation)) => {
                let Finding {
                    suite, scenario, ..
                } = &self.finding;
                let again =
                    SavedFinding::new(*suite, scenario, &self.trial, &case, *violation, context);
                Ok(Some(again))
            }
            Err(stop) => Err(stop.to_string().into()),
        }
    }
}
