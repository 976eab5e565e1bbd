//! The row logs in the gate.

mod cases;
mod closures;
mod expected;
mod fixed;
mod generate;
mod plants;
mod soak;
#[cfg(test)]
mod tests;
mod wide;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arbitrary::Unstructured;
use crash_replay::Content;

use crashgate_gate::{
    Answer, Backend, Case, Closure, Command, Damage, Effort, Env, Family, Files, FixedCase, Layout,
    Lease, Mount, PlantedBug, Profile, Race, RawInputs, Refusal, Rehearsal, Scenario, Version,
    Workload,
};
use crashgate_model::Earlier;
use crashgate_model::rows::{self as model, Operation, Record};
use crashgate_vfs::Vfs;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::tuning::{Tuning, WIDE};

use self::expected::Expected;
use super::{batch_lines, copy_of_folder, refusal_of, typed};
use crate::Error;
use crate::rows::Store;
use crate::store::lease::LeaseKind;

const COMMITS: &str = "random commits and compactions";
const WORK: &str = "11111111-2222-4333-8444-555555555555";
const OTHER_WORK: &str = "AAAAAAAA-2222-8333-b444-555555555555";
const STAMP: &str = "work-attribution/.recovered.json";
const COST_FILES: [&str; 2] = [
    "work/11111111-2222-4333-8444-555555555555/cost-totals.json",
    "work/11111111-2222-4333-8444-555555555555/costs.json",
];
/// A journal's name leaves room for the suffix of its temporary file.
const JOURNAL_PATH_BYTES_MAX: usize = "work-attribution/".len() + 241;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RowsSubject {
    /// How many superseded bytes a log may hold before it is compacted.
    waste_bytes: u64,
    /// How many times larger than its live rows it must be too.
    #[serde(default = "usual_waste_ratio")]
    waste_ratio: f64,
    cached_rows: usize,
    /// Whether random operations are only small commits.
    only_commits: bool,
    #[serde(default)]
    tuning: Tuning,
}

const fn usual_waste_ratio() -> f64 {
    1.5
}

impl RowsSubject {
    const DEFAULT: RowsSubject = RowsSubject {
        waste_bytes: 1 << 20,
        waste_ratio: usual_waste_ratio(),
        cached_rows: 200_000,
        only_commits: false,
        tuning: Tuning::REAL,
    };
    const COMPACTING: RowsSubject = RowsSubject {
        waste_bytes: 0,
        ..RowsSubject::DEFAULT
    };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Op {
    /// `writer` is 0 or 1: each has a cache of its own.
    Apply {
        lines: Content,
        per_commit: usize,
        writer: usize,
    },
    Recover,
    Settle,
    Prune,
    /// Publishes this version of both cost files. It must be the first time in its process.
    Costs(u32),
    /// Lets seconds pass on the simulated disk, so that a recovery takes the files for old.
    Wait,
}

/// Two handles, each with an index of its own.
pub(crate) struct Writers {
    stores: [Store; 2],
    has_written: [bool; 2],
    clock: Arc<dyn Vfs>,
}

/// The summary of each work that has one.
type View = BTreeMap<String, String>;

fn is_cost_file(path: &str) -> bool {
    COST_FILES.contains(&path)
}

/// The number in each of the [`COST_FILES`] of a version. Two reports may come with the same totals.
fn cost_numbers(version: u32) -> [u32; 2] {
    [version % 2, version]
}

fn cost_inputs(version: u32) -> [String; 2] {
    cost_numbers(version).map(|number| format!("{{\"n\":{number}}}"))
}

/// The valid records of a batch, as they read back from a journal.
fn records(lines: &Content) -> Vec<Record> {
    let journalled = |line| Record::parse(Record::parse_incoming(line)?.to_json().as_bytes());
    let has_journal = |record: &Record| {
        record
            .journal_path()
            .is_some_and(|path| path.len() <= JOURNAL_PATH_BYTES_MAX)
    };
    batch_lines(lines)
        .into_iter()
        .filter_map(journalled)
        .filter(has_journal)
        .collect()
}

impl Op {
    fn modelled(&self) -> Option<Operation> {
        Some(match self {
            Op::Apply {
                lines, per_commit, ..
            } => {
                let mut commits = Vec::new();
                for group in records(lines).chunks(*per_commit) {
                    let mut by_work: IndexMap<_, Vec<_>> = IndexMap::new();
                    group.iter().for_each(|record| {
                        by_work
                            .entry(record.work_id())
                            .or_default()
                            .push(record.clone())
                    });
                    commits.extend(by_work.into_values());
                }
                Operation::Apply(commits)
            }
            Op::Recover => Operation::Recover,
            Op::Settle | Op::Prune => Operation::Settle {
                prune: *self == Op::Prune,
            },
            Op::Costs(_) | Op::Wait => return None,
        })
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lines, per_commit, writer) = match self {
            Op::Apply {
                lines,
                per_commit,
                writer,
            } => (lines, *per_commit, *writer),
            Op::Recover => return f.write_str("recover"),
            Op::Wait => return f.write_str("wait"),
            Op::Settle => return f.write_str("settle"),
            Op::Prune => return f.write_str("settle and prune"),
            Op::Costs(_) => return f.write_str("publish costs"),
        };
        let describe = |line: &[u8]| {
            let record: serde_json::Value = serde_json::from_slice(line).ok()?;
            let id = record["requestId"]
                .as_str()
                .map_or(String::new(), |id| format!(" {id}"));
            Some(format!(
                "{}{id} of session {}",
                record["type"].as_str()?,
                record["sessionId"]
            ))
        };
        let records: Vec<_> = batch_lines(lines)
            .into_iter()
            .map(|line| describe(line).unwrap_or("an odd line".into()))
            .collect();
        write!(f, "apply {}", records.join(", "))?;
        if per_commit > 1 && records.len() > 1 {
            write!(f, ", {per_commit} to a commit")?;
        }
        f.write_str(if writer == 0 {
            ""
        } else {
            ", by a second writer"
        })
    }
}

impl Layout for RowsSubject {
    const BACKEND: Backend = Backend::Simulated;
    const LEASE_SUFFIX: Option<&str> = Some(super::leases::SUFFIX);
    const TEMPORARY_SUFFIX: Option<&str> = Some(crate::store::disk::TEMPORARY_SUFFIX);

    const FIXED_CASES: &[FixedCase] = fixed::ALL;

    type Op = Op;
    type Store = Writers;
    type View = View;
    type Model = Expected;

    fn is_data(path: &str) -> bool {
        model::is_data_file(path) || is_cost_file(path)
    }

    fn open(&self, env: &Env) -> Writers {
        let open = |()| Store::on(self.tuning.disk(env), env.root().into());
        let tune = |store: Store| {
            store
                .compacting_above(self.waste_ratio, self.waste_bytes)
                .caching(self.cached_rows)
        };
        Writers {
            stores: [(); 2].map(open).map(tune),
            has_written: [false; 2],
            clock: env.vfs(),
        }
    }

    fn apply(
        &self,
        Writers {
            stores,
            has_written,
            clock,
        }: &mut Writers,
        op: &Op,
    ) -> crashgate_gate::Result<Answer> {
        has_written[if let Op::Apply { writer, .. } = op {
            *writer
        } else {
            0
        }] = true;
        match op {
            Op::Apply {
                lines,
                per_commit,
                writer,
            } => {
                let store = stores[*writer].clone().committing_every(*per_commit);
                let (refusal, done) = self.tuning.write(lines, |batch| store.apply(batch))?;
                return Ok(Some(format!("{refusal}{} records", done.applied)));
            }
            Op::Wait => {
                clock.sleep(Duration::ZERO);
                Ok(())
            }
            Op::Recover => stores[0].recover().map(drop),
            Op::Settle => stores[0].settle().map(drop),
            Op::Prune => stores[0].settle_and_prune().map(drop),
            Op::Costs(version) => {
                let [totals, report] = cost_inputs(*version);
                stores[0].publish_costs(WORK, &totals, &report).map(drop)
            }
        }?;
        Ok(None)
    }

    fn observe(
        &self,
        Writers {
            stores: [store, _], ..
        }: &mut Writers,
    ) -> crashgate_gate::Result<View> {
        if self.tuning.is_wide() {
            // As part of a read, these must change nothing.
            store.list()?;
            store.clone().dry_run(true).settle_and_prune()?;
        }
        let mut view = View::new();
        for id in store.work_ids()? {
            match store.show(&id) {
                Ok(Some(summary)) if summary.version() == 2 => {
                    _ = view.insert(id, summary.to_string())
                }
                Ok(_) | Err(Error::Damaged { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(view)
    }

    fn commands(&self, op: &Op) -> Vec<Command> {
        let command = |arguments: &str| Command::new(arguments, &Content::default());
        let commands = match op {
            Op::Apply {
                lines, per_commit, ..
            } => typed::with_a_batch(&format!("rows apply store --batch={per_commit}"), lines),
            Op::Recover => [
                vec![command("rows recover store")],
                typed::reading("rows list store"),
                typed::reading(&format!("rows show store {WORK}")),
            ]
            .concat(),
            Op::Settle => vec![command("rows settle store")],
            Op::Prune => vec![command("rows settle store --prune")],
            Op::Costs(version) => {
                let [totals, report] = cost_inputs(*version);
                let costs = command(&format!("rows costs store {WORK}"));
                vec![(costs.with_input("--totals", &totals)).with_input("--report", &report)]
            }
            Op::Wait => return Vec::new(),
        };
        let folders = [&format!("work/{WORK}"), "work-attribution"];
        typed::and_dry_runs(typed::writing(commands, &folders))
    }

    fn observe_by_commands(
        &self,
        run: &mut dyn FnMut(&str) -> crashgate_gate::Result<String>,
    ) -> crashgate_gate::Result<View> {
        let mut view = View::new();
        for line in run("rows list store")?.lines() {
            let listed: serde_json::Value = serde_json::from_str(line)?;
            let id = listed["workId"].as_str().ok_or("a listed work has no id")?;
            let totals: serde_json::Value = run(&format!("rows costs store {id}"))?.parse()?;
            if listed["costTotals"] != totals {
                return Err(
                    format!("the list has {line}, and the totals of {id} are {totals}").into(),
                );
            }
            let summary = run(&format!("rows show store {id}"))?;
            view.insert(id.into(), summary.trim_end().into());
        }
        Ok(view)
    }

    /// A writer scans only the tail of a log that the other has added to.
    fn may_overlook_damage(writers: &Writers) -> bool {
        writers.has_written == [true; 2]
    }

    fn recover(&self) -> Option<Op> {
        Some(Op::Recover)
    }

    fn settle(&self) -> Option<Op> {
        Some(Op::Settle)
    }

    fn probe(&self) -> Op {
        cases::apply([cases::request("probe", "probe", 1)])
    }

    fn foreign_lease(&self, _: &Op, vfs: &dyn Vfs) -> Option<Lease> {
        Some(super::leases::foreign(
            LeaseKind::Rows,
            format!("work/{WORK}.lock"),
            vfs,
        ))
    }

    fn load(&self, disk: &Mount) -> Result<Expected, String> {
        let files = disk.files(|path| Self::is_data(path) || path == STAMP)?;
        Ok(Expected::load(&files, files.contains_key(STAMP)))
    }

    fn step(&self, model: &mut Expected, op: &Op) -> Answer {
        *model = model.after(op);
        // Only a wide case pays for parsing the batch again.
        match op {
            Op::Apply { lines, .. } if self.tuning.is_wide() => {
                let valid = records(lines).len();
                let refusal = self
                    .tuning
                    .expected_refusal(valid < batch_lines(lines).len());
                Some(format!("{refusal}{valid} records"))
            }
            _ => None,
        }
    }

    fn landed(
        &self,
        before: &Expected,
        in_flight: Option<&Op>,
        disk: &Mount,
    ) -> Result<Expected, String> {
        before.landed(in_flight, &disk.files(Self::is_data)?, Earlier::Durable)
    }

    fn landed_on_unsynced_work(
        &self,
        before: &Expected,
        in_flight: Option<&Op>,
        unfinished: &[Op],
        disk: &Mount,
    ) -> Result<Expected, String> {
        let records = unfinished.iter().flat_map(|op| match op {
            Op::Apply { lines, .. } => records(lines),
            _ => Vec::new(),
        });
        let lines = Vec::from_iter(records.map(|record| record.to_json().into_bytes()));
        before.landed(
            in_flight,
            &disk.files(Self::is_data)?,
            Earlier::Unsynced(&lines),
        )
    }

    fn accepts(&self, model: &Expected, view: &View) -> Result<(), String> {
        model.accepts(view)
    }

    fn is_canonical(&self, model: &Expected, disk: &Mount) -> Result<(), String> {
        model.is_canonical(&disk.files(Self::is_data)?)
    }

    fn identify(&self, model: &Expected) -> Option<Vec<u8>> {
        Some(model.identity())
    }

    fn rename(files: &mut [Version]) {
        closures::rename(files);
    }

    fn merge(files: &mut [Version]) {
        super::closures::merge_damaged_lines(files);
    }

    fn has_room(op: &Op, files: &[Version], records_max: usize) -> bool {
        closures::has_room(op, files, records_max)
    }

    /// Records that another program journals, and dies before it commits.
    fn arbitrary_damage(&self, u: &mut Unstructured<'_>) -> arbitrary::Result<Option<Damage>> {
        match self.tuning.twins {
            Some(twins) if u.arbitrary()? => wide::unmerged_records(twins, u).map(Some),
            _ => Ok(None),
        }
    }

    /// A journal in another format is read as damage, so only a batch is refused.
    fn refusal(&self, _: &Files, op: Option<&Op>) -> Refusal {
        match op {
            Some(Op::Apply { lines, .. }) => refusal_of(lines),
            _ => Refusal::Forbidden,
        }
    }
}

impl Workload for RowsSubject {
    const NAME: &str = "rows";
    const FAMILIES: &[Family] = &[
        Family {
            name: "random sequences",
            setup: 0..=6,
            ops: 1..=2,
            crash_sequences: [8, 150, 500],
            model_sequences: [0; 3],
        },
        Family {
            name: COMMITS,
            setup: 0..=0,
            ops: 3..=3,
            crash_sequences: [6, 200, 4000],
            model_sequences: [0; 3],
        },
        Family {
            name: WIDE,
            setup: 2..=10,
            ops: 1..=2,
            crash_sequences: [0; 3],
            model_sequences: [120, 3000, 25_000],
        },
    ];
    const MUST_REACH: &[&str] = &[
        "rows.compact",
        "rows.tail-repair",
        "rows.rebuild",
        "rows.torn-journal",
    ];
    const REDUNDANT_SYNCS: &[(&str, &str)] = &[(
        "rows.stamp.sync-file",
        "A torn stamp is invalid, and only makes the next recovery read every journal.",
    )];
    const NOT_CHECKED: &[&str] = &[
        "rows: the manifest's member “latest”, until maintenance (a settle) has run.",
        "rows: two writers that keep running while their files are damaged from outside. The checks reopen both first.",
    ];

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
            .map(cases::commit_and_recovery)
            .collect()
    }

    fn variants(&self) -> Vec<(&'static str, Self)> {
        let tuned = |(name, tuning)| {
            (
                name,
                RowsSubject {
                    tuning,
                    ..self.clone()
                },
            )
        };
        self.tuning.variants().map(tuned).into()
    }

    fn races() -> Vec<Race<Self>> {
        cases::races()
    }

    fn planted_bugs() -> Vec<PlantedBug> {
        [PlantedBug::of_the_disk::<Self>(), plants::of_this_layout()].concat()
    }

    fn arbitrary_start(family: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)> {
        let only_commits = family == COMMITS;
        let waste_bytes = if only_commits {
            0
        } else {
            *u.choose(&[0, 0, 100, 1 << 20])?
        };
        let subject = RowsSubject {
            waste_bytes,
            cached_rows: *u.choose(&[0, 3, 200_000, 200_000])?,
            only_commits,
            tuning: if family == WIDE {
                Tuning::arbitrary_wide(u)?
            } else {
                Tuning::arbitrary(u)?
            },
            ..RowsSubject::DEFAULT
        };
        Ok((
            subject,
            if only_commits {
                Files::new()
            } else {
                generate::start(u)?
            },
        ))
    }

    fn arbitrary_op(&self, _: &[&Op], u: &mut Unstructured<'_>) -> arbitrary::Result<Op> {
        if let Some(twins) = self.tuning.twins {
            wide::op(twins, u)
        } else if self.only_commits {
            generate::small_commit(u)
        } else {
            generate::op(u)
        }
    }

    fn effort(profile: Profile) -> Effort {
        Effort {
            model_sequences: profile.pick([100, 1500, 4000]),
            real_sequences: profile.pick([3, 20, 60]),
            raw_inputs: profile.pick([200, 4000, 10_000]),
            walks: profile.pick([3, 25, 300]),
            fault_sequences: profile.pick([1, 6, 15]),
            second_crashes: profile.pick([1, 10, 30]),
            preemptions: [profile.pick([1, 2, 3]); 2],
            faults_per_case: profile.pick([20, usize::MAX, usize::MAX]),
            ..Effort::of(profile)
        }
    }
}

impl RawInputs for RowsSubject {
    fn raw_case(bytes: &[u8]) -> Case<Self> {
        generate::raw_case(bytes)
    }

    fn seeds() -> Vec<Vec<u8>> {
        generate::seeds()
    }
}

impl Rehearsal for RowsSubject {
    fn rehearsal(path: &Path, _: &[String]) -> crashgate_gate::Result<Case<Self>> {
        let files = copy_of_folder(path, model::is_data_file)?;
        // A store that settling refuses is bad input, and no violation.
        Store::at(path).dry_run(true).settle()?;
        Ok(Case::new(RowsSubject::DEFAULT, files, vec![Op::Settle]))
    }
}
