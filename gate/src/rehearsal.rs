//! The checks of maintenance on a copy of a user's store, sized so that a large one still ends soon.

use std::path::Path;
use std::sync::Arc;

use crate::action::Retry;
use crate::error::Result;
use crate::explore::script::{Depth, Kinds};
use crate::job::{Cases, Job};
use crate::plan::{Depths, FAULT_BOUNDS};
use crate::report::{Check, Selection, Suite};
use crate::trial::Trial;
use crate::workload::Rehearsal;

/// Each check judges about this many bytes of states.
const JUDGED_BYTES: usize = 150 << 20;
const STATES_MIN: usize = 4;
const STATES_MAX: usize = 2000;
const FAULTS_PER_STATE: usize = 4;
/// A store that affords no more states than this is not crashed a second time.
const SECOND_CRASH_STATES_MIN: usize = 100;

pub(crate) fn jobs<L: Rehearsal>(selection: &Selection, path: &Path) -> Result<Vec<Job>> {
    let whole = Arc::new(L::rehearsal(path, &selection.key)?);
    let (crashed, scope) = match L::excerpt(&whole)? {
        Some(excerpt) => (Arc::new(excerpt), ", in an excerpt"),
        None => (whole.clone(), ""),
    };
    let effort = L::effort(selection.profile);
    let depths = Depths::new(selection, &effort);
    let affordable = (JUDGED_BYTES / crashed.bytes().max(1)).clamp(STATES_MIN, STATES_MAX);
    let states = affordable.min(depths.scenario.judged_max);
    let depth = Depth {
        judged_max: states,
        budget: states,
        ..depths.data_only
    };
    let after_mishap = match effort.sample {
        Some(_) => depths.after_mishap,
        None => depth,
    };

    let name = "maintenance of your data";
    let check = Check::new(Suite::Model, L::NAME, name, "on the real disk");
    let on_the_real_disk = Trial::Sequence { real_disk: true };
    let mut jobs = vec![Job::for_check(check, Cases::Large(whole), on_the_real_disk)];
    let mut add = |suite, name, bounds: &str, trial| {
        let check = Check::new(suite, L::NAME, name, &format!("{bounds}{scope}"));
        jobs.push(Job::for_check(check, Cases::Large(crashed.clone()), trial));
    };
    add(
        Suite::Crash,
        name,
        "every crash point",
        Trial::Crash { depth },
    );
    let failed_calls = Trial::FailedCalls {
        kinds: Kinds::Errors,
        faults_max: effort.faults_per_case.min(states * FAULTS_PER_STATE),
        retry: Retry::SameHandle,
        depth: after_mishap,
    };
    add(Suite::Faults, name, FAULT_BOUNDS, failed_calls);
    if states > SECOND_CRASH_STATES_MIN {
        let name = "a second crash inside the recovery of your data";
        let second_crash = Trial::SecondCrash {
            first_crashes: effort.second_crashes,
            depth: after_mishap,
        };
        add(Suite::Crash, name, "after some first crashes", second_crash);
    }
    Ok(jobs)
}
