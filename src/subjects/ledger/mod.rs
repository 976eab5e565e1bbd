//! The day ledger in the gate.

mod cases;
mod closures;
mod fixed;
mod plants;
mod soak;
#[cfg(test)]
mod tests;
mod wide;

use std::cell::RefCell;
use std::fmt;
use std::path::Path;

use arbitrary::Unstructured;
use crash_replay::Content;
use crashgate_gate::compare::{same_files, same_lines};

use crashgate_gate::{
    Answer, Backend, Case, Closure, Command, Env, Family, Files, FixedCase, Layout, Lease, Mount,
    PlantedBug, Profile, Race, RawInputs, Refusal, Rehearsal, Scenario, Workload,
};
use crashgate_model::ledger as model;
use crashgate_vfs::Vfs;
use serde::{Deserialize, Serialize};

use super::tuning::{Tuning, WIDE};

use super::{batch_lines, copy_of_folder, refusal_of, typed};
use crate::ledger::{LEASE_NAME, Ledger};
use crate::store::lease::LeaseKind;

const SPLITS: &str = "random splits";
const LINK: &str = "2026-10-01.jsonl";
const LINK_TARGET: &str = "kept/2026-10-01.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LedgerSubject(Option<Tuning>);

impl LedgerSubject {
    const PLAIN: LedgerSubject = LedgerSubject(None);

    fn tuning(&self) -> &Tuning {
        self.0.as_ref().unwrap_or(&Tuning::REAL)
    }

    /// The data files, with the one that a link leads to under the link's name.
    fn files(disk: &Mount) -> Result<Files, String> {
        let mut files = disk.files(Self::is_data)?;
        if let Some(bytes) = files.remove(LINK_TARGET)
            && files.insert(LINK.into(), bytes).is_some()
        {
            return Err(format!("{LINK} is no longer a link"));
        }
        Ok(files)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    Ingest(Content),
    Settle,
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Op::Ingest(bytes) = self else {
            return f.write_str("settle");
        };
        let call = |line: &[u8]| {
            let call: serde_json::Value = serde_json::from_slice(line).ok()?;
            Some(format!("{} at {}", call["key"], call["at"]))
        };
        let calls: Vec<_> = batch_lines(bytes)
            .into_iter()
            .map(|line| call(line).unwrap_or("a damaged line".into()))
            .collect();
        write!(f, "ingest {}", calls.join(", "))
    }
}

/// The model is slow by design, and the crash states of one case are made of the same few files.
fn model_of(files: Files) -> model::Ledger {
    const REMEMBERED_MAX: usize = 64;
    thread_local! {
        static OF_FILE: RefCell<foldhash::HashMap<Files, model::Ledger>> = RefCell::default();
    }
    OF_FILE.with_borrow_mut(|known| {
        if known.len() > REMEMBERED_MAX {
            known.clear();
        }
        files
            .into_iter()
            .fold(model::Ledger::default(), |whole, file| {
                whole.joined(
                    known
                        .entry([file].into())
                        .or_insert_with_key(model::Ledger::load),
                )
            })
    })
}

impl Layout for LedgerSubject {
    const BACKEND: Backend = Backend::Simulated;
    const LEASE_SUFFIX: Option<&str> = Some(super::leases::SUFFIX);
    const TEMPORARY_SUFFIX: Option<&str> = Some(crate::store::disk::TEMPORARY_SUFFIX);

    const FIXED_CASES: &[FixedCase] = fixed::ALL;

    type Op = Op;
    type Store = Ledger;
    type View = Vec<String>;
    type Model = model::Ledger;

    fn is_data(path: &str) -> bool {
        model::is_data_file(path) || path == LINK_TARGET
    }

    fn open(&self, env: &Env) -> Ledger {
        Ledger::on(self.tuning().disk(env), env.root().into())
    }

    fn apply(&self, store: &mut Ledger, op: &Op) -> crashgate_gate::Result<Answer> {
        let Op::Ingest(bytes) = op else {
            store.settle()?;
            return Ok(None);
        };
        let (refusal, done) = self.tuning().write(bytes, |batch| store.ingest(batch))?;
        Ok(Some(rejections(refusal, done.undated, done.skipped)))
    }

    fn observe(&self, store: &mut Ledger) -> crashgate_gate::Result<Vec<String>> {
        let mut readings = store.read()?.records;
        if self.tuning().is_wide() {
            readings.extend(wide::totals(store)?);
        }
        Ok(readings)
    }

    fn commands(&self, op: &Op) -> Vec<Command> {
        let writing = |commands| typed::and_dry_runs(typed::writing(commands, &["."]));
        let settling = |arguments| writing(vec![Command::new(arguments, &Content::default())]);
        match op {
            Op::Ingest(bytes) => writing(typed::with_a_batch("ledger ingest store", bytes)),
            Op::Settle => [
                settling("ledger settle store"),
                settling("ledger report store"),
                typed::reading("ledger read store"),
            ]
            .concat(),
        }
    }

    fn observe_by_commands(
        &self,
        run: &mut dyn FnMut(&str) -> crashgate_gate::Result<String>,
    ) -> crashgate_gate::Result<Vec<String>> {
        let mut readings = Vec::from_iter(run("ledger read store")?.lines().map(String::from));
        if self.tuning().is_wide() {
            let totals = wide::totals_in_table(&run("ledger report store --dry-run")?)?;
            let in_json = wide::totals_in_json(&run("ledger report store --dry-run --json")?)?;
            crashgate_gate::compare::same_lines("the report as JSON", &totals, &in_json)?;
            readings.extend(totals);
        }
        Ok(readings)
    }

    fn settle(&self) -> Option<Op> {
        Some(Op::Settle)
    }

    fn probe(&self) -> Op {
        cases::ingest([cases::call("probe", "2026-10-02T12:00Z", 1)])
    }

    fn foreign_lease(&self, _: &Op, vfs: &dyn Vfs) -> Option<Lease> {
        Some(super::leases::foreign(
            LeaseKind::Ledger,
            LEASE_NAME.into(),
            vfs,
        ))
    }

    fn load(&self, disk: &Mount) -> Result<model::Ledger, String> {
        Self::files(disk).map(model_of)
    }

    fn step(&self, model: &mut model::Ledger, op: &Op) -> Answer {
        let Op::Ingest(bytes) = op else { return None };
        let done = model.ingest(&batch_lines(bytes));
        let refusal = self
            .tuning()
            .expected_refusal(done.undated + done.invalid.len() > 0);
        Some(rejections(
            refusal,
            done.undated as u64,
            done.invalid.len() as u64,
        ))
    }

    fn landed(
        &self,
        before: &model::Ledger,
        in_flight: Option<&Op>,
        disk: &Mount,
    ) -> Result<model::Ledger, String> {
        let (found, lines) = (
            self.load(disk)?,
            if let Some(Op::Ingest(bytes)) = in_flight {
                batch_lines(bytes)
            } else {
                vec![]
            },
        );
        before.explain(&lines, &found).map(|()| found)
    }

    fn accepts(&self, model: &model::Ledger, view: &Vec<String>) -> Result<(), String> {
        let mut readings = model.read();
        if self.tuning().is_wide() {
            readings.extend(wide::expected_totals(model));
        }
        same_lines("a read", &readings, view)
    }

    fn is_canonical(&self, model: &model::Ledger, disk: &Mount) -> Result<(), String> {
        same_files(&model.settled_files(), &Self::files(disk)?)
    }

    fn identify(&self, model: &model::Ledger) -> Option<Vec<u8>> {
        let files = model.settled_files().into_iter();
        Some(
            files
                .flat_map(|(path, bytes)| [path.into_bytes(), bytes])
                .collect::<Vec<_>>()
                .join(&0),
        )
    }

    fn is_ours_alone(name: &str) -> bool {
        name.starts_with(model::DAMAGED_LOG)
    }

    fn may_damage(path: &str) -> bool {
        path != model::DAMAGED_LOG && Self::is_data(path)
    }

    fn links(&self) -> Vec<(String, String)> {
        Vec::from_iter(
            self.tuning()
                .through_link
                .then(|| (LINK.into(), LINK_TARGET.into())),
        )
    }

    fn refusal(&self, files: &Files, op: Option<&Op>) -> Refusal {
        let periods = files.iter().filter(|(path, _)| *path != model::DAMAGED_LOG);
        let of_the_files = periods
            .map(|(_, bytes)| refusal_of(bytes))
            .fold(Refusal::Forbidden, Ord::max);
        match op {
            // It reads only the files near its records.
            Some(Op::Ingest(bytes)) => of_the_files.min(Refusal::Allowed).max(refusal_of(bytes)),
            Some(Op::Settle) | None => of_the_files,
        }
    }
}

impl Workload for LedgerSubject {
    const NAME: &str = "ledger";
    const FAMILIES: &[Family] = &[
        Family {
            name: "random sequences",
            setup: 0..=6,
            ops: 1..=3,
            crash_sequences: [25, 400, 3000],
            model_sequences: [0; 3],
        },
        Family {
            name: SPLITS,
            setup: 0..=0,
            ops: 1..=1,
            crash_sequences: [6, 300, 10_000],
            model_sequences: [0; 3],
        },
        Family {
            name: WIDE,
            setup: 0..=4,
            ops: 1..=3,
            crash_sequences: [0; 3],
            model_sequences: [200, 4000, 40_000],
        },
    ];
    const MUST_REACH: &[&str] = &["ledger.split", "ledger.damage"];

    fn scenarios() -> Vec<Scenario<Self>> {
        cases::scenarios()
    }

    fn closures(profile: Profile) -> Vec<Closure<Self>> {
        closures::all(profile)
    }

    fn typed_cases() -> Vec<Case<Self>> {
        vec![cases::typed()]
    }

    fn large_cases(profile: Profile) -> Vec<Case<Self>> {
        vec![cases::large(profile)]
    }

    fn cases_with_other_errors(profile: Profile) -> Vec<Case<Self>> {
        Tuning::with_each_error(profile)
            .map(cases::split_and_move)
            .collect()
    }

    fn variants(&self) -> Vec<(&'static str, Self)> {
        let tuned = |(name, tuning)| (name, LedgerSubject(Some(tuning)));
        self.tuning().variants().map(tuned).into()
    }

    fn races() -> Vec<Race<Self>> {
        cases::races()
    }

    fn planted_bugs() -> Vec<PlantedBug> {
        [
            PlantedBug::of_the_disk::<Self>(),
            vec![super::bugs::losing_a_row()],
            plants::of_the_original(),
            super::bugs::of_rewrites(),
            vec![super::bugs::remembering_a_read().for_check(closures::HANDLES)],
        ]
        .concat()
    }

    fn arbitrary_start(family: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)> {
        if family == WIDE {
            return wide::start(u);
        }
        Ok((
            LedgerSubject(Some(Tuning::arbitrary(u)?)),
            if family == SPLITS {
                cases::arbitrary_month(u)?
            } else {
                cases::arbitrary_files(u)?
            },
        ))
    }

    fn arbitrary_op(&self, _: &[&Op], u: &mut Unstructured<'_>) -> arbitrary::Result<Op> {
        match self.tuning().twins {
            Some(twins) => wide::op(twins, u),
            None => cases::arbitrary_op(u),
        }
    }
}

impl RawInputs for LedgerSubject {
    fn raw_case(bytes: &[u8]) -> Case<Self> {
        let (day, month) = bytes.split_at(
            bytes
                .iter()
                .rposition(|&byte| byte == b'\t')
                .unwrap_or(bytes.len()),
        );
        let files = Files::from([
            ("2026-10-01.jsonl".into(), day.into()),
            ("2026-10.jsonl".into(), month.into()),
        ]);
        Case::new(LedgerSubject::PLAIN, files, vec![Op::Ingest(day.into())])
    }

    fn seeds() -> Vec<Vec<u8>> {
        cases::seeds()
    }
}

impl Rehearsal for LedgerSubject {
    fn rehearsal(path: &Path, _: &[String]) -> crashgate_gate::Result<Case<Self>> {
        Ok(Case::new(
            LedgerSubject::PLAIN,
            copy_of_folder(path, Self::is_data)?,
            vec![Op::Settle],
        ))
    }
}

fn rejections(refusal: &str, undated: u64, invalid: u64) -> String {
    format!("{refusal}{undated} undated and {invalid} invalid")
}
