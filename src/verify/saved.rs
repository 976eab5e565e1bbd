//! A finding on disk, with all that it takes to run it again.

use std::path::Path;
use std::{fs, io};

use crash_replay::Image;
use serde::{Deserialize, Serialize};

use super::case::Case;
use super::context::Context;
use super::job::Task;
use super::stage::store_files;
use super::subject::Subject;
use super::trial::{Tally, Trial};
use super::violation::{Stop, Violation};
use crate::report::{Finding, Suite};

pub(crate) const FINDING_FILE: &str = "finding.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFinding {
    schema: u32,
    /// `verify`. The findings of `check` share the file's name.
    source: String,
    #[serde(flatten)]
    pub finding: Finding,
    trial: Trial,
    case: serde_json::Value,
    state: Option<Image>,
}

impl SavedFinding {
    pub(super) fn new<S: Subject>(
        suite: Suite,
        task: &Task<S>,
        case: &Case<S>,
        violation: Violation,
        context: &Context,
    ) -> Self {
        let Violation {
            property,
            message,
            account,
            state,
            crash,
        } = violation;
        let finding = Finding {
            suite,
            layout: S::LAYOUT.into(),
            scenario: task.scenario.clone(),
            plant: context.plant.as_ref().map(|plant| plant.name.clone()),
            property,
            summary: message,
            account,
            crash,
            folder: None,
        };
        SavedFinding {
            schema: 1,
            source: "verify".into(),
            finding,
            trial: task.trial.clone(),
            case: serde_json::json!(case),
            state,
        }
    }

    pub(crate) fn write(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join(FINDING_FILE), serde_json::to_vec(self)?)
    }

    /// Writes the store's files as they were when the violation showed. False if there are none.
    pub(crate) fn write_state(&self, dir: &Path) -> io::Result<bool> {
        let files = self
            .state
            .as_ref()
            .map(|state| store_files(state, |_| true));
        files
            .map(|files| Image::from_files(files).write_to(dir))
            .transpose()
            .map(|written| written.is_some())
    }

    /// Runs the trial again on today's code. `None` if it no longer fails.
    pub(super) fn run_again<S: Subject>(
        &self,
        binary: Option<&Path>,
    ) -> Result<Option<Finding>, String> {
        let case: Case<S> =
            serde_json::from_value(self.case.clone()).map_err(|error| error.to_string())?;
        let context = Context {
            binary: binary.map(Path::to_owned),
            ..Context::planted::<S>(self.finding.plant.as_deref())?
        };
        match self.trial.run(&case, &context, &mut Tally::default()) {
            Ok(()) => Ok(None),
            Err(Stop::Violation(violation)) => {
                let Violation {
                    property,
                    message: summary,
                    account,
                    crash,
                    ..
                } = *violation;
                Ok(Some(Finding {
                    property,
                    summary,
                    account,
                    crash,
                    ..self.finding.clone()
                }))
            }
            Err(Stop::Unable(why)) => Err(why),
            Err(Stop::Interrupted) => Err("interrupted".into()),
        }
    }
}
