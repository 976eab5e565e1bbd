//! A subject with its type erased, so that the gate can hold a list of them.

use std::io;
use std::marker::PhantomData;
use std::path::Path;

use super::case::Case;
use super::child::Work;
use super::context::Context;
use super::job::Job;
use super::kernel::{Workload, workloads};
use super::plan::Planner;
use super::plants::Plant;
use super::saved::SavedFinding;
use super::speed::count_states;
use super::subject::Subject;
use super::trial::{Tally, Trial};
use super::violation::Stop;
use crate::report::{Finding, Selection};

/// What a subject says of itself.
pub(crate) struct About {
    pub name: &'static str,
    pub must_reach: &'static [&'static str],
    pub redundant_syncs: &'static [(&'static str, &'static str)],
    pub not_checked: &'static [&'static str],
}

pub(crate) trait Layout: Sync {
    fn about(&self) -> About;
    fn checks(&self, selection: &Selection) -> Vec<Job>;
    fn catches(&self, selection: &Selection) -> Vec<Job>;
    fn rehearsal(&self, selection: &Selection, path: &Path) -> crate::Result<Vec<Job>>;
    fn plants(&self, selection: &Selection) -> Vec<Plant>;
    fn replay(
        &self,
        saved: &SavedFinding,
        binary: Option<&Path>,
    ) -> Result<Option<Finding>, String>;
    fn serve(&self, work: Work) -> io::Result<bool>;
    fn workloads(&self, context: &Context) -> Result<Vec<Workload>, Stop>;
    fn count_states(&self, sequences: usize, context: &Context) -> Result<usize, Stop>;
    fn seeds(&self) -> Vec<Vec<u8>>;
    fn fuzz_bytes(&self, bytes: &[u8]) -> Result<(), Stop>;
    fn fuzz_sequence(&self, bytes: &[u8]) -> Result<(), Stop>;
}

pub(super) struct LayoutOf<S>(pub PhantomData<S>);

impl<S: Subject> Layout for LayoutOf<S> {
    fn about(&self) -> About {
        About {
            name: S::LAYOUT,
            must_reach: S::MUST_REACH,
            redundant_syncs: S::REDUNDANT_SYNCS,
            not_checked: S::NOT_CHECKED,
        }
    }

    fn checks(&self, selection: &Selection) -> Vec<Job> {
        Planner::<S>::new(selection).checks()
    }

    fn catches(&self, selection: &Selection) -> Vec<Job> {
        Planner::<S>::new(selection).catches()
    }

    fn rehearsal(&self, selection: &Selection, path: &Path) -> crate::Result<Vec<Job>> {
        Planner::<S>::new(selection).rehearsal(path)
    }

    fn plants(&self, selection: &Selection) -> Vec<Plant> {
        Planner::<S>::new(selection).plants()
    }

    fn replay(
        &self,
        saved: &SavedFinding,
        binary: Option<&Path>,
    ) -> Result<Option<Finding>, String> {
        saved.run_again::<S>(binary)
    }

    fn serve(&self, work: Work) -> io::Result<bool> {
        work.run::<S>()
    }

    fn workloads(&self, context: &Context) -> Result<Vec<Workload>, Stop> {
        workloads::<S>(context)
    }

    fn count_states(&self, sequences: usize, context: &Context) -> Result<usize, Stop> {
        count_states::<S>(sequences, context)
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        S::seeds()
    }

    fn fuzz_bytes(&self, bytes: &[u8]) -> Result<(), Stop> {
        Trial::RawBytes.run(
            &S::raw_case(bytes),
            &Context::default(),
            &mut Tally::default(),
        )
    }

    fn fuzz_sequence(&self, bytes: &[u8]) -> Result<(), Stop> {
        let Ok(case) = Case::<S>::from_bytes(bytes) else {
            return Ok(());
        };
        Trial::FuzzedSequence.run(&case, &Context::default(), &mut Tally::default())
    }
}
