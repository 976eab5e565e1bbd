//! The day ledger in the gate.

mod cases;
mod plants;
mod soak;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::fmt;
use std::path::Path;

use arbitrary::Unstructured;
use crash_replay::Content;
use crashgate_gate::compare::{same_files, same_lines};
use crashgate_gate::report::Property;
use crashgate_gate::{
    Answer, Backend, Case, Env, Family, Files, Layout, Lease, Mount, PlantedBug, Race, RawInputs,
    Rehearsal, Scenario, Workload,
};
use crashgate_model::ledger as model;
use crashgate_vfs::Vfs;
use serde::{Deserialize, Serialize};

use super::{batch, batch_lines, copy_of_folder, disk_of};
use crate::ledger::{LEASE_NAME, Ledger};
use crate::store::lease::LeaseKind;

const SPLITS: &str = "random splits";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LedgerSubject;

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

    type Op = Op;
    type Store = Ledger;
    type View = Vec<String>;
    type Model = model::Ledger;

    fn is_data(path: &str) -> bool {
        model::is_data_file(path)
    }

    fn open(&self, env: &Env) -> Ledger {
        Ledger::on(disk_of(env), env.root().into())
    }

    fn apply(&self, store: &mut Ledger, op: &Op) -> crashgate_gate::Result<Answer> {
        let Op::Ingest(bytes) = op else {
            store.settle()?;
            return Ok(None);
        };
        let done = store.ingest(&batch(bytes)?)?;
        Ok(Some(rejections(done.undated, done.skipped)))
    }

    fn observe(&self, store: &mut Ledger) -> crashgate_gate::Result<Vec<String>> {
        Ok(store.read()?.records)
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
        disk.files(Self::is_data).map(model_of)
    }

    fn step(&self, model: &mut model::Ledger, op: &Op) -> Answer {
        let Op::Ingest(bytes) = op else { return None };
        let done = model.ingest(&batch_lines(bytes));
        Some(rejections(done.undated as u64, done.invalid.len() as u64))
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
        same_lines("a read", &model.read(), view)
    }

    fn is_canonical(&self, model: &model::Ledger, disk: &Mount) -> Result<(), String> {
        same_files(&model.settled_files(), &disk.files(Self::is_data)?)
    }

    fn may_damage(path: &str) -> bool {
        path != model::DAMAGED_LOG && Self::is_data(path)
    }

    fn refused_files(files: &Files, broken: Property, message: &str) -> Option<Vec<String>> {
        super::refused_files(files, broken, message)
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
        },
        Family {
            name: SPLITS,
            setup: 0..=0,
            ops: 1..=1,
            crash_sequences: [12, 1000, 86_000],
        },
    ];
    const MUST_REACH: &[&str] = &["ledger.split", "ledger.damage"];

    fn scenarios() -> Vec<Scenario<Self>> {
        cases::scenarios()
    }

    fn races() -> Vec<Race<Self>> {
        cases::races()
    }

    fn planted_bugs() -> Vec<PlantedBug> {
        [
            PlantedBug::of_the_disk::<Self>(),
            vec![super::bugs::losing_a_row()],
            plants::of_the_original(),
        ]
        .concat()
    }

    fn arbitrary_start(family: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)> {
        Ok((
            LedgerSubject,
            if family == SPLITS {
                cases::arbitrary_month(u)?
            } else {
                cases::arbitrary_files(u)?
            },
        ))
    }

    fn arbitrary_op(&self, _: &[&Op], u: &mut Unstructured<'_>) -> arbitrary::Result<Op> {
        cases::arbitrary_op(u)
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
        Case::new(LedgerSubject, files, vec![Op::Ingest(day.into())])
    }

    fn seeds() -> Vec<Vec<u8>> {
        cases::seeds()
    }
}

impl Rehearsal for LedgerSubject {
    fn rehearsal(path: &Path, _: &[String]) -> crashgate_gate::Result<Case<Self>> {
        Ok(Case::new(
            LedgerSubject,
            copy_of_folder(path, Self::is_data)?,
            vec![Op::Settle],
        ))
    }
}

fn rejections(undated: u64, invalid: u64) -> String {
    format!("{undated} undated and {invalid} invalid")
}
