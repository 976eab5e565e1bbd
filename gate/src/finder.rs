//! Trying one job's cases, and going on past each violation that they show.

use std::cell::RefCell;

use crate::case::Case;
use crate::context::Context;
use crate::job::Task;
use crate::layout::Layout;
use crate::report::Suite;
use crate::saved::SavedFinding;
use crate::signature::Signature;
use crate::subprocess;
use crate::suites::tally::Tally;
use crate::violation::Stop;

/// With this many different findings, a job has said enough.
const FINDINGS_PER_JOB_MAX: usize = 12;

pub(crate) struct Finder {
    suite: Suite,
    /// If not, the first violation ends the job.
    goes_on: bool,
    /// Its scope gains each finding.
    context: RefCell<Context>,
    findings: RefCell<Vec<SavedFinding>>,
}

impl Finder {
    pub(crate) fn new(suite: Suite, goes_on: bool, context: &Context) -> Finder {
        Finder {
            suite,
            goes_on,
            context: RefCell::new(context.clone()),
            findings: RefCell::default(),
        }
    }

    pub(crate) fn context(&self) -> Context {
        self.context.borrow().clone()
    }

    /// Runs a task's trial of one case, again after each new finding, until it shows nothing new.
    pub(crate) fn try_case<L: Layout>(
        &self,
        task: &Task<L>,
        case: &Case<L>,
        total: &mut Tally,
    ) -> Result<(), Stop> {
        loop {
            let (context, mut tally) = (self.context(), Tally::default());
            let has_room = self.goes_on && self.findings.borrow().len() < FINDINGS_PER_JOB_MAX;
            match subprocess::run(&task.trial, case, &context, &mut tally) {
                // Going on past a hang would take a whole timeout each time.
                Err(Stop::Violation(violation)) if has_room && !violation.is_hang => {
                    let signature = Signature::of(&violation).after_any_operations();
                    self.context.borrow_mut().scope.known.push(signature);
                    let (scenario, trial) = (&task.scenario, &task.trial);
                    let saved =
                        SavedFinding::new(self.suite, scenario, trial, case, *violation, &context);
                    self.findings.borrow_mut().push(saved);
                }
                result => {
                    total.add(tally);
                    return result;
                }
            }
        }
    }

    pub(crate) fn into_findings(self) -> Vec<SavedFinding> {
        self.findings.into_inner()
    }
}
