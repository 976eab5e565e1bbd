//! One row of the matrix: a layout with the optional traits that it has, and its type erased.

use std::io;
use std::path::Path;

use crash_replay::ModelSet;

use crate::bugs::{DROP_PREFIX, PlantedBug};
use crate::child::{Work, WorkKind};
use crate::context::Context;
use crate::error::Result;
use crate::explore::closure::Search;
use crate::job::{Job, RawSource};
use crate::kernel::{self, RecordedScenario};
use crate::plan::Planner;
use crate::rehearsal;
use crate::report::{Profile, RedundantSync, Report, Selection, Suite};
use crate::saved::SavedFinding;
use crate::serve::serve;
use crate::suites::fuzz;
use crate::suites::soak::{self, Soak, SoakSource};
use crate::suites::tally::{Reach, Tally};
use crate::trial::Trial;
use crate::violation::Stop;
use crate::workload::{RawInputs, Rehearsal, Workload, generator_of};

type PlanRehearsal = fn(&Selection, &Path) -> Result<Vec<Job>>;

/// A layout on its way into a [`Matrix`](crate::Matrix). Each `with_` method adds an optional trait.
pub struct Row<L: Workload> {
    raw_inputs: Option<RawSource<L>>,
    rehearsal: Option<PlanRehearsal>,
    soak: Option<SoakSource>,
}

impl<L: Workload> Default for Row<L> {
    fn default() -> Self {
        Row {
            raw_inputs: None,
            rehearsal: None,
            soak: None,
        }
    }
}

impl<L: RawInputs> Row<L> {
    /// Adds raw bytes to the fuzz suite.
    pub fn with_raw_inputs(mut self) -> Self {
        self.raw_inputs = Some(RawSource {
            seeds: L::seeds,
            case: L::raw_case,
        });
        self
    }
}

impl<L: Rehearsal> Row<L> {
    /// Lets a selection name a user's store of this layout.
    pub fn with_rehearsal(mut self) -> Self {
        self.rehearsal = Some(rehearsal::jobs::<L>);
        self
    }
}

impl<L: Workload + Soak> Row<L> {
    /// Adds the layout to the soak.
    pub fn with_soak(mut self) -> Self {
        self.soak = Some(soak::source::<L>());
        self
    }
}

/// A [`Row`] of any layout.
pub(crate) trait AnyRow: Send + Sync {
    fn name(&self) -> &'static str;
    /// Adds what the layout says of itself.
    fn annotate(&self, report: &mut Report);
    fn checks(&self, selection: &Selection) -> Vec<Job>;
    fn hunts(&self, selection: &Selection) -> Vec<Job>;
    fn rehearsal(&self, selection: &Selection, path: &Path) -> Result<Vec<Job>>;
    fn planted_bugs(&self, selection: &Selection) -> Vec<PlantedBug>;
    /// Unlike `planted_bugs`, this runs no scenario, so it takes any name of a sync on trust.
    fn bug_named(&self, name: &str) -> Option<PlantedBug>;
    fn replay(&self, saved: &SavedFinding, context: &Context) -> Result<Option<SavedFinding>>;
    fn serve(&self, work: Work, context: &Context) -> io::Result<()>;
    fn soak(&self) -> Option<SoakSource>;
    fn recorded_scenarios(&self, context: &Context) -> Result<Vec<RecordedScenario>, Stop>;
    fn hunts_by_closure(&self, selection: &Selection) -> Vec<Job>;
    /// Searches each closure of the quick profile, to `depth` if that is given. Returns its name and its reach.
    fn close(&self, depth: Option<usize>, merges: bool)
    -> Result<Vec<(&'static str, Reach)>, Stop>;
    fn seeds(&self) -> Vec<Vec<u8>>;
    fn fuzz_bytes(&self, bytes: &[u8]) -> Result<(), Stop>;
    fn fuzz_sequence(&self, bytes: &[u8], context: &Context) -> Result<(), Stop>;
}

impl<L: Workload> AnyRow for Row<L> {
    fn name(&self) -> &'static str {
        L::NAME
    }

    fn annotate(&self, report: &mut Report) {
        // Only the whole gate, on its own cases, promises to get everywhere.
        if report.selection.from.is_empty() && report.selection.suites == Suite::ALL {
            let unreached = L::MUST_REACH.iter().map(|&place| (place.into(), 0));
            report.reached.extend(unreached);
        }
        report
            .not_checked
            .extend(L::NOT_CHECKED.iter().map(|&gap| gap.into()));
        for (sync, reason) in L::REDUNDANT_SYNCS {
            let redundant = RedundantSync::new(L::NAME, sync, reason);
            report.planted.redundant.push(redundant);
        }
    }

    fn checks(&self, selection: &Selection) -> Vec<Job> {
        Planner::<L>::new(selection).checks(self.raw_inputs.as_ref())
    }

    fn hunts(&self, selection: &Selection) -> Vec<Job> {
        Planner::<L>::new(selection).hunts()
    }

    fn rehearsal(&self, selection: &Selection, path: &Path) -> Result<Vec<Job>> {
        let plan = self
            .rehearsal
            .ok_or(format!("{} has no rehearsal", L::NAME))?;
        plan(selection, path)
    }

    fn planted_bugs(&self, selection: &Selection) -> Vec<PlantedBug> {
        Planner::<L>::new(selection).planted_bugs()
    }

    fn bug_named(&self, name: &str) -> Option<PlantedBug> {
        match name.strip_prefix(DROP_PREFIX) {
            Some(step) => Some(PlantedBug::dropping_step(step)),
            None => L::planted_bugs().into_iter().find(|bug| bug.name == name),
        }
    }

    fn replay(&self, saved: &SavedFinding, context: &Context) -> Result<Option<SavedFinding>> {
        saved.replay::<L>(context)
    }

    fn serve(&self, work: Work, context: &Context) -> io::Result<()> {
        match (work.kind, self.soak) {
            (WorkKind::Soak, Some(soak)) => (soak.serve)(work.details, context),
            _ => serve::<L>(work, context),
        }
    }

    fn soak(&self) -> Option<SoakSource> {
        self.soak
    }

    fn recorded_scenarios(&self, context: &Context) -> Result<Vec<RecordedScenario>, Stop> {
        let scenarios = L::scenarios().into_iter();
        scenarios
            .map(|it| kernel::record(it.name, it.case, context))
            .collect()
    }

    fn hunts_by_closure(&self, selection: &Selection) -> Vec<Job> {
        Planner::<L>::new(selection).hunts_by_closure()
    }

    fn close(
        &self,
        depth: Option<usize>,
        merges: bool,
    ) -> Result<Vec<(&'static str, Reach)>, Stop> {
        let mut reaches = Vec::new();
        for mut closure in L::closures(Profile::Quick) {
            closure.bounds.depth_max = depth.or(closure.bounds.depth_max);
            let search = Search {
                case: &closure.case,
                bounds: closure.bounds,
                models: ModelSet::ALL,
                context: &Context::default(),
            };
            let mut tally = Tally::default();
            search.run(merges, &mut tally)?;
            reaches.extend(tally.reach.map(|reach| (closure.name, reach)));
        }
        Ok(reaches)
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        let source = self.raw_inputs.as_ref();
        source.map(|source| (source.seeds)()).unwrap_or_default()
    }

    fn fuzz_bytes(&self, bytes: &[u8]) -> Result<(), Stop> {
        let Some(source) = &self.raw_inputs else {
            return Err(Stop::Unable(format!("{} has no raw inputs", L::NAME)));
        };
        let case = (source.case)(bytes);
        Trial::RawBytes.run_here(&case, &Context::default(), &mut Tally::default())
    }

    fn fuzz_sequence(&self, bytes: &[u8], context: &Context) -> Result<(), Stop> {
        // Bytes that spell no case are no finding.
        let Some((moves, [choice, bytes @ ..])) = bytes.split_at_checked(fuzz::WALK_BYTES) else {
            return Ok(());
        };
        let family = &L::FAMILIES[usize::from(*choice) % L::FAMILIES.len()];
        match generator_of::<L>(family).spell(bytes) {
            Ok(case) => fuzz::guided(&case, moves, context),
            Err(_) => Ok(()),
        }
    }
}
