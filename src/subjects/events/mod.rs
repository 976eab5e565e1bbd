//! The events layout as a subject. Its unit of atomicity is the transaction.

mod cases;
mod fixed;
mod generate;
mod op;
mod plants;
mod process;
mod rehearsal;
mod script;
mod snapshot;
mod soak;
mod state;
#[cfg(test)]
mod tests;
mod typed;

use std::path::Path;

use arbitrary::Unstructured;

use crashgate_gate::{
    Answer, Backend, Case, Closure, Command, Effort, Env, Family, Files, FixedCase, Layout, Mount,
    PlantedBug, Profile, Race, RawInputs, Rehearsal, Sample, Scenario, Workload,
};
use serde::{Deserialize, Serialize};

use super::tuning::Tuning;

use self::op::{Op, REFUSED};
use self::process::{Process, View};
use self::script::Script;
use self::snapshot::Snapshot;
use self::state::State;
use crate::events::Skip;

const DATABASE: &str = "events.db";
/// With the database, the files that hold its state. SQLite rebuilds the shared-memory file.
const DATA_FILES: [&str; 3] = [DATABASE, "events.db-wal", "events.db-journal"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EventsSubject {
    /// A thread and its last sequence, for the probe to follow. A user's database may refuse a new thread.
    probed: Option<(String, i64)>,
    #[serde(default)]
    tuning: Tuning,
}

impl Layout for EventsSubject {
    const BACKEND: Backend = Backend::Recorded;

    const FIXED_CASES: &[FixedCase] = fixed::ALL;

    type Op = Op;
    type Store = Process;
    type View = View;
    type Model = State;

    fn is_data(path: &str) -> bool {
        DATA_FILES.contains(&path)
    }

    fn open(&self, env: &Env) -> Process {
        Process::at(env, &self.tuning)
    }

    fn apply(&self, process: &mut Process, op: &Op) -> crashgate_gate::Result<Answer> {
        Ok(Some(process.apply(op)?))
    }

    fn observe(&self, process: &mut Process) -> crashgate_gate::Result<View> {
        Ok(process.observe()?)
    }

    fn commands(&self, op: &Op) -> Vec<Command> {
        typed::commands(op)
    }

    fn observe_by_commands(
        &self,
        run: &mut dyn FnMut(&str) -> crashgate_gate::Result<String>,
    ) -> crashgate_gate::Result<View> {
        typed::observe(run)
    }

    fn settle(&self) -> Option<Op> {
        Some(Op::Settle)
    }

    fn probe(&self) -> Op {
        let (thread, last_sequence) = self.probed.clone().unwrap_or(("probe".into(), 0));
        Script::new(&thread)
            .after(last_sequence)
            .with(|script| script.note(0))
            .import()
    }

    fn load(&self, disk: &Mount) -> Result<State, String> {
        State::holding(Snapshot::of(disk)?)
    }

    fn step(&self, state: &mut State, op: &Op) -> Answer {
        state.step(op)
    }

    fn vouches(&self, before: &State, op: &Op) -> bool {
        let only_reads = matches!(op, Op::NextPage { .. } | Op::Garbage(_));
        !only_reads && before.clone().step(op).as_deref() != Some(REFUSED)
    }

    fn landed(
        &self,
        before: &State,
        in_flight: Option<&Op>,
        disk: &Mount,
    ) -> Result<State, String> {
        before.on_the_way_to(in_flight, &Snapshot::of(disk)?)
    }

    fn accepts(&self, state: &State, view: &View) -> Result<(), String> {
        state.accepts(view)
    }

    fn is_canonical(&self, state: &State, disk: &Mount) -> Result<(), String> {
        state.is_stored_as(&Snapshot::of(disk)?)
    }

    /// The rows without the sweep's cursor, which every sweep moves.
    fn fingerprint(&self, disk: &Mount) -> Result<Files, String> {
        let rows = Snapshot::of(disk)?.rows;
        Ok([(
            "the table".into(),
            super::jsonl(rows.iter().map(op::line)).into(),
        )]
        .into())
    }

    fn may_damage(_: &str) -> bool {
        false
    }
}

impl Workload for EventsSubject {
    const NAME: &str = "events";
    const FAMILIES: &[Family] = &[Family {
        name: "random sequences",
        setup: 2..=10,
        ops: 1..=3,
        crash_sequences: [2, 40, 600],
        model_sequences: [0; 3],
    }];
    const MUST_REACH: &[&str] = Skip::PLACES;
    const NOT_CHECKED: &[&str] = &[
        "events: races within transactions are a sample, and SQLite's shared memory changes only between two calls.",
        "events: no search is closed, since SQLite's bytes never repeat. Every short path is tried with kills alone, and no handle stays open across another process's failure.",
        "events: one commit leaves too many crash states to try them all, so each search is a sample.",
        "events: damage inside a page of the database, which SQLite has no checksum for.",
        "events: input that reuses the id of a compacted (folded) event in another thread. The store accepts that, and a test of its own shows that nothing is lost.",
    ];

    fn scenarios() -> Vec<Scenario<Self>> {
        cases::scenarios()
    }

    fn closures(profile: Profile) -> Vec<Closure<Self>> {
        cases::closures(profile)
    }

    fn typed_cases() -> Vec<Case<Self>> {
        cases::typed()
    }

    fn large_cases(profile: Profile) -> Vec<Case<Self>> {
        vec![cases::large(profile)]
    }

    fn races() -> Vec<Race<Self>> {
        cases::races()
    }

    fn planted_bugs() -> Vec<PlantedBug> {
        plants::all()
    }

    fn arbitrary_start(_: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)> {
        let tuning = Tuning::arbitrary(u)?;
        Ok((
            EventsSubject {
                probed: None,
                tuning,
            },
            Files::new(),
        ))
    }

    fn arbitrary_op(&self, earlier: &[&Op], u: &mut Unstructured<'_>) -> arbitrary::Result<Op> {
        generate::op(earlier, u)
    }

    /// A state costs milliseconds here, and a recording a child process.
    fn effort(profile: Profile) -> Effort {
        Effort {
            model_sequences: profile.pick([50, 1200, 10_000]),
            real_sequences: profile.pick([2, 10, 30]),
            raw_inputs: profile.pick([60, 1000, 8000]),
            walks: profile.pick([1, 15, 200]),
            walk_moves: profile.pick([6, 10, 16]),
            fault_sequences: profile.pick([1, 4, 16]),
            faults_per_case: profile.pick([6, 40, 120]),
            kills_per_case: profile.pick([2, 10, 30]),
            sample: Some(Sample {
                per_scenario: profile.pick([40, 400, 1200]),
                per_mishap: profile.pick([3, 5, 6]),
            }),
            random_states: profile.pick([15, 30, 40]),
            second_crashes: profile.pick([2, 10, 30]),
            ..Effort::of(profile)
        }
    }
}

impl RawInputs for EventsSubject {
    fn raw_case(bytes: &[u8]) -> Case<Self> {
        cases::raw(bytes)
    }

    fn seeds() -> Vec<Vec<u8>> {
        cases::seeds()
    }
}

impl Rehearsal for EventsSubject {
    fn rehearsal(path: &Path, _: &[String]) -> crashgate_gate::Result<Case<Self>> {
        Ok(rehearsal::of(path)?)
    }

    fn excerpt(whole: &Case<Self>) -> crashgate_gate::Result<Option<Case<Self>>> {
        Ok(rehearsal::excerpt(whole)?)
    }
}
