//! A finding on disk, with all that it takes to run it again.
//!
//! It holds the case itself and not a seed, so it still replays after the generators have changed.

use std::io;
use std::path::Path;

use crash_replay::Image;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::advice;
use crate::bugs::PlantedBug;
use crate::case::Case;
use crate::context::Context;
use crate::error::Result;
use crate::keys::key_of;
use crate::layout::Layout;
use crate::mount::store_files;
use crate::report::{Finding, Repeats, SCHEMA, Suite};
use crate::shrink::shrink;
use crate::signature::{Scope, Signature};
use crate::subprocess;
use crate::suites::tally::Tally;
use crate::trial::Trial;
use crate::violation::{Stop, Violation};

/// A finding that does not always show gets this many runs to show in.
const UNSTEADY_RUNS: u32 = 30;

/// How often one case is run to learn whether it always ends alike. A black box may have threads of its own.
fn reruns<L: Layout>() -> u32 {
    if L::IS_BLACK_BOX { 5 } else { 2 }
}

/// What the gate's `finding.json` holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedFinding {
    schema: u32,
    /// `verify`. The findings of `check` share the file's name.
    source: String,
    #[serde(flatten)]
    pub(crate) finding: Finding,
    pub(crate) trial: Trial,
    case: serde_json::Value,
    state: Option<Image>,
    /// What its search went on past or left out. A run of it must do the same, to come to the same place.
    #[serde(default)]
    scope: Scope,
    /// Seeing a hang again takes a whole timeout.
    #[serde(skip)]
    is_hang: bool,
}

impl SavedFinding {
    pub(crate) fn new<L: Layout>(
        suite: Suite,
        scenario: &str,
        trial: &Trial,
        case: &Case<L>,
        mut violation: Violation,
        context: &Context,
    ) -> Self {
        let signature = L::IS_BLACK_BOX.then(|| Signature::of(&violation));
        if violation.account.is_empty() {
            violation.account.push("open the store, and read it".into());
        }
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
                signature,
                repeats: None,
                folder: None,
                test: context.test.clone(),
                saved: None,
            },
            trial: trial.along(violation.path),
            case: serde_json::json!(case),
            state: violation.state,
            scope: context.scope.clone(),
            is_hang: violation.is_hang,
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

    /// A test that fails for as long as this finding is there. `None` unless a [`Gate`](crate::Gate) found it.
    pub fn as_rust_test(&self) -> Option<String> {
        self.finding.test.as_ref()?;
        let mut brief = self.clone();
        (brief.state, brief.finding.crash) = (None, None);
        (brief.finding.account, brief.finding.causes) = Default::default();
        let json = serde_json::to_string(&brief).ok()?;
        // A raw string ends at a quotation mark with as many hashes as it began with.
        let hashes = (1..).map(|count| "#".repeat(count));
        let fence = hashes.into_iter().find(|it| !json.contains(it))?;
        let told = crate::report::text::visible(&self.finding.to_string());
        let comment = told.lines().map(|line| format!("// {line}")).join("\n");
        let (subject, number) = (&self.finding.layout, key_of(&json) as u32);
        Some(format!(
            "{comment}\n#[test]\nfn finding_{number:08x}_is_gone() {{\n    \
             let finding = r{fence}\"{json}\"{fence};\n    \
             crashgate_gate::Gate::<crate::{subject}>::replay(finding).assert_pass();\n}}\n"
        ))
    }

    /// The same finding, on the smallest case that could be found to show it.
    pub(crate) fn shrunk<L: Layout>(mut self, context: &Context) -> SavedFinding {
        // A walk draws its moves from its case, so a smaller case would take another way.
        let is_worth_it = !self.is_hang && !matches!(self.trial, Trial::Walk { .. });
        let Some(case) = self.case::<L>().ok().filter(|_| is_worth_it) else {
            return self;
        };
        let context = &self.within(context);
        let trial = self.trial.with_little_leeway();
        shrink(
            case,
            !trial.names_operations(),
            |smaller| match subprocess::run(&trial, smaller, context, &mut Tally::default()) {
                Err(Stop::Violation(violation)) if self.is_shown_by(&violation) => {
                    self = self.seen_again(smaller, *violation, context);
                    true
                }
                _ => false,
            },
        );
        self
    }

    fn is_shown_by(&self, violation: &Violation) -> bool {
        let ours = self.finding.signature.as_ref();
        ours.is_none_or(|ours| Signature::of(violation).covers(ours))
    }

    /// `context`, with all that the search for this finding went on past or left out.
    fn within(&self, context: &Context) -> Context {
        let mut context = context.clone();
        let Scope {
            known,
            skipped_faults,
        } = self.scope.clone();
        let is_new = |it: &Signature| !context.scope.known.contains(it);
        let new: Vec<_> = known.into_iter().filter(is_new).collect();
        context.scope.known.extend(new);
        context.scope.skipped_faults = skipped_faults;
        context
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

    /// This finding after further runs of its case: with how often it showed in them, and with the causes of a
    /// failing crash state. One that never shows again is a violation all the same.
    pub(crate) fn confirmed<L: Layout>(mut self, context: &Context) -> SavedFinding {
        let Ok(case) = self.case::<L>() else {
            return self;
        };
        let mut repeats = Repeats {
            runs: 0,
            failures: 0,
        };
        // After a fault, syncs that happen to hide the loss are not the cure.
        let mut wants_causes = self.finding.crash.is_some() && self.finding.suite != Suite::Faults;
        for _ in 0..if self.is_hang { 1 } else { reruns::<L>() } {
            let context = &Context {
                diagnoses: wants_causes,
                ..self.within(context)
            };
            match subprocess::run(&self.trial, &case, context, &mut Tally::default()) {
                Ok(()) => {}
                Err(Stop::Violation(violation)) if !self.is_shown_by(&violation) => {}
                Err(Stop::Violation(violation)) => {
                    repeats.failures += 1;
                    if std::mem::take(&mut wants_causes) {
                        self = self.seen_again(&case, *violation, context);
                    }
                }
                Err(Stop::Unable(_) | Stop::Interrupted) => break,
            }
            repeats.runs += 1;
        }
        self.finding.repeats = Some(repeats);
        self
    }

    /// Why this finding does not catch the `bug` that was switched on for it, if it does not.
    pub(crate) fn doubt<L: Layout>(&self, bug: &PlantedBug, context: &Context) -> Option<String> {
        let property = self.finding.property;
        if !bug.breaks.contains(&property) {
            let wanted = bug.breaks.iter().format(" or ");
            return Some(format!(
                "the store was {property}, where it should be {wanted}"
            ));
        }
        let without_the_bug = &Context {
            bug: None,
            reached: Default::default(),
            ..context.clone()
        };
        let control = self.case::<L>().map_err(Stop::unable).and_then(|case| {
            let runs = if L::IS_BLACK_BOX { 2 } else { 1 };
            let (trial, tally) = (self.trial.with_little_leeway(), &mut Tally::default());
            (0..runs).try_for_each(|_| subprocess::run(&trial, &case, without_the_bug, tally))
        });
        match control {
            Ok(()) => None,
            Err(Stop::Violation(_)) => Some("the same case fails with nothing planted".into()),
            Err(stop) => Some(format!("its control did not run: {stop}")),
        }
    }

    /// Runs the trial again on today's code, and diagnoses it. `None` if it no longer fails.
    ///
    /// # Errors
    /// If it cannot run, or if it did not show and may simply have been missed.
    pub(crate) fn replay<L: Layout>(&self, context: &Context) -> Result<Option<SavedFinding>> {
        let case: Case<L> = self.case()?;
        match self.look_again(&case, context, &mut Tally::default()) {
            Ok(()) => Ok(None),
            Err(Stop::Violation(violation)) => {
                Ok(Some(self.seen_again(&case, *violation, context)))
            }
            Err(stop) => Err(stop.to_string().into()),
        }
    }

    /// Whether it showed in every run, and in how many runs it is sought.
    fn steadiness<L: Layout>(&self) -> (bool, u32) {
        let is_steady = match self.finding.repeats {
            Some(Repeats { runs, failures }) => runs > 0 && failures == runs,
            // A layout promises to repeat call for call, and a black box does not.
            None => !L::IS_BLACK_BOX,
        };
        (
            is_steady,
            if is_steady {
                reruns::<L>()
            } else {
                UNSTEADY_RUNS
            },
        )
    }

    /// Runs the trial a few times. `Ok` means only that nothing showed in them.
    pub(crate) fn try_again<L: Layout>(
        &self,
        case: &Case<L>,
        context: &Context,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let context = &Context {
            diagnoses: true,
            ..self.within(context)
        };
        let brief = self.trial.with_little_leeway();
        for _ in 1..self.steadiness::<L>().1 {
            subprocess::run(&brief, case, context, &mut Tally::default())?;
        }
        subprocess::run(&self.trial, case, context, tally)
    }

    /// Runs the trial until the violation shows. `Ok` means that it is gone, and not merely that it was missed.
    pub(crate) fn look_again<L: Layout>(
        &self,
        case: &Case<L>,
        context: &Context,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        self.try_again(case, context, tally)?;
        let (repeats, (is_steady, runs)) = (self.finding.repeats, self.steadiness::<L>());
        if !is_steady {
            let record = match repeats {
                Some(repeats) => format!("when it was found it showed {repeats}"),
                None => "it does not say how often it repeats".into(),
            };
            return Err(Stop::Unable(format!(
                "it did not show in {runs} runs, which does not prove it fixed: {record}"
            )));
        }
        // Any change to the store's calls draws another sample, which need not hold the failing state.
        if tally.is_sampled {
            let context = &Context {
                diagnoses: true,
                ..self.within(context)
            };
            subprocess::run(&self.trial.widened(), case, context, tally)?;
        }
        Ok(())
    }

    fn seen_again<L: Layout>(
        &self,
        case: &Case<L>,
        violation: Violation,
        context: &Context,
    ) -> SavedFinding {
        let Finding {
            suite, scenario, ..
        } = &self.finding;
        SavedFinding::new(*suite, scenario, &self.trial, case, violation, context)
    }
}
