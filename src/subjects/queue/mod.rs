//! The keyed queue in the gate.

mod closures;
mod fixed;
mod large;
mod soak;
mod wide;

use std::fmt;
use std::path::Path;

use arbitrary::Unstructured;
use crash_replay::{Content, PAGE_BYTES};
use crashgate_gate::compare::{excerpt, same_files, same_lines};

use crashgate_gate::{
    Actor, Answer, Backend, Case, Closure, Command, Env, Family, Files, FixedCase, Layout, Lease,
    Mount, PlantedBug, Profile, Race, RawInputs, Refusal, Rehearsal, Scenario, Version, Workload,
    files,
};
use crashgate_model::{Earlier, queue as model};
use crashgate_vfs::Vfs;
use serde::{Deserialize, Serialize};

use super::closures::{lines, merge_damaged_lines};
use super::tuning::{Tuning, WIDE};

use super::{batch_lines, jsonl, refusal_of, typed};
use crate::Error;
use crate::queue::{LEASE_NAME, Queue};
use crate::store::lease::LeaseKind;

const FILE: &str = "queue.jsonl";
const LINK: &str = "linked/queue.jsonl";
const READ_COMMAND: &str = "queue read store/queue.jsonl --key id";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QueueSubject {
    key: Vec<String>,
    #[serde(default)]
    tuning: Tuning,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    Append(Content),
    Compact,
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::Append(bytes) => match rows_of(bytes)[..] {
                [row] => write!(f, "append {}", excerpt(row)),
                ref rows => write!(f, "append {} rows", rows.len()),
            },
            Op::Compact => f.write_str("compact"),
        }
    }
}

fn rows_of(bytes: &Content) -> Vec<&[u8]> {
    batch_lines(bytes)
        .into_iter()
        .filter(|line| model::is_row(line))
        .collect()
}

fn row(key: &str, total: u32) -> String {
    format!(r#"{{"id":"{key}","total":{total}}}"#)
}

fn append(rows: impl IntoIterator<Item = String>) -> Op {
    Op::Append(jsonl(rows).into_bytes().into())
}

impl QueueSubject {
    fn keyed_by(key: &[&str]) -> QueueSubject {
        QueueSubject {
            key: key.iter().map(|&name| name.into()).collect(),
            tuning: Tuning::REAL,
        }
    }

    fn tuned(self, tuning: Tuning) -> QueueSubject {
        QueueSubject { tuning, ..self }
    }

    fn file(disk: &Mount) -> Result<Option<Vec<u8>>, String> {
        Ok(disk.files(Self::is_data)?.remove(FILE))
    }

    /// The default key is left for the command to supply.
    fn typed_file(&self) -> String {
        match self.key == model::DEFAULT_KEY {
            true => format!("store/{FILE}"),
            false => format!("store/{FILE} --key={}", self.key.join(",")),
        }
    }

    fn explain(
        &self,
        before: &model::Queue,
        in_flight: Option<&Op>,
        disk: &Mount,
        earlier: Earlier<'_>,
    ) -> Result<model::Queue, String> {
        let found = self.load(disk)?;
        match in_flight {
            _ if found.file() == before.file() => {}
            Some(Op::Append(bytes)) => {
                before.explain_append(&rows_of(bytes), found.file(), earlier)?
            }
            Some(Op::Compact) => before.explain_compaction(found.file())?,
            None => {
                same_lines(FILE, &before.read(), &found.read())?;
                self.is_canonical(before, disk)?;
            }
        }
        Ok(found)
    }

    fn arbitrary_row(&self, u: &mut Unstructured<'_>) -> arbitrary::Result<String> {
        const VALUES: [&str; 9] = [
            r#""a""#,
            r#""\u0061""#,
            r#""b""#,
            r#""é🙂""#,
            "5",
            "5.0",
            r#""5""#,
            "null",
            r#"[1, {"x":"\ud800"}]"#,
        ];
        let mut members = vec![format!(r#""total":{}"#, u.int_in_range(0..=9999)?)];
        for (position, name) in self.key.iter().enumerate() {
            if !u.ratio(1, 16)? {
                let value = u.choose(if position == 0 {
                    &VALUES[..]
                } else {
                    &VALUES[..3]
                })?;
                members.insert(
                    u.choose_index(members.len() + 1)?,
                    format!(r#""{name}":{value}"#),
                );
            }
        }
        if u.ratio(1, 12)? {
            members.push(format!(
                r#""pad":"{}""#,
                "x".repeat(u.int_in_range(1500..=5000)?)
            ));
        }
        Ok(format!(
            "{{{}}}",
            members.join(u.choose(&[",", ",", ", "])?)
        ))
    }
}

impl Layout for QueueSubject {
    const BACKEND: Backend = Backend::Simulated;
    const LEASE_SUFFIX: Option<&str> = Some(super::leases::SUFFIX);
    const TEMPORARY_SUFFIX: Option<&str> = Some(crate::store::disk::TEMPORARY_SUFFIX);

    const FIXED_CASES: &[FixedCase] = fixed::ALL;

    type Op = Op;
    type Store = Queue;
    type View = Vec<String>;
    type Model = model::Queue;

    fn is_data(path: &str) -> bool {
        path == FILE
    }

    fn open(&self, env: &Env) -> Queue {
        let name = if self.tuning.through_link { LINK } else { FILE };
        Queue::on(self.tuning.disk(env), env.root().join(name)).keyed_by(&self.key)
    }

    fn apply(&self, store: &mut Queue, op: &Op) -> crashgate_gate::Result<Answer> {
        Ok(Some(match op {
            Op::Append(bytes) => {
                let (refusal, done) = self.tuning.write(bytes, |batch| store.append(batch))?;
                format!("{refusal}{} rows", done.appended)
            }
            Op::Compact => {
                let done = store.compact()?;
                let found = done.before;
                format!(
                    "{:?}",
                    (
                        done.changed,
                        [
                            found.rows,
                            found.damaged,
                            found.keys,
                            found.keyless,
                            done.bytes_after
                        ]
                    )
                )
            }
        }))
    }

    fn observe(&self, store: &mut Queue) -> crashgate_gate::Result<Vec<String>> {
        if self.tuning.is_wide() {
            return wide::readings(store);
        }
        Ok(store.read()?)
    }

    fn commands(&self, op: &Op) -> Vec<Command> {
        let file = self.typed_file();
        match op {
            Op::Append(bytes) => {
                let mut commands = typed::with_a_batch(&format!("queue append {file}"), bytes);
                commands.push(commands[0].then_settling("--auto-compact"));
                typed::writing(commands, &["."])
            }
            Op::Compact => {
                let compact = Command::new(&format!("queue compact {file}"), &Content::default());
                [
                    typed::and_dry_runs(typed::writing(vec![compact], &["."])),
                    typed::reading(&format!("queue read {file}")),
                    vec![Command::reading(&format!("queue doctor {file}"))],
                ]
                .concat()
            }
        }
    }

    fn observe_by_commands(
        &self,
        run: &mut dyn FnMut(&str) -> crashgate_gate::Result<String>,
    ) -> crashgate_gate::Result<Vec<String>> {
        let rows = run(&format!("queue read {}", self.typed_file()))?;
        Ok(rows.lines().map(String::from).collect())
    }

    fn settle(&self) -> Option<Op> {
        Some(Op::Compact)
    }

    fn probe(&self) -> Op {
        let key: serde_json::Map<_, _> = self
            .key
            .iter()
            .map(|name| (name.clone(), "probe".into()))
            .collect();
        append([serde_json::Value::Object(key).to_string()])
    }

    fn foreign_lease(&self, _: &Op, vfs: &dyn Vfs) -> Option<Lease> {
        Some(super::leases::foreign(
            LeaseKind::Queue,
            LEASE_NAME.into(),
            vfs,
        ))
    }

    fn load(&self, disk: &Mount) -> Result<model::Queue, String> {
        Ok(model::Queue::new(Self::file(disk)?, &self.key))
    }

    fn step(&self, model: &mut model::Queue, op: &Op) -> Answer {
        Some(match op {
            Op::Append(bytes) => {
                let rows = rows_of(bytes);
                model.append(&rows);
                let refusal = self
                    .tuning
                    .expected_refusal(rows.len() < batch_lines(bytes).len());
                format!("{refusal}{} rows", rows.len())
            }
            Op::Compact => {
                let (found, changed) = (model.figures(), model.compact());
                let bytes_after = model.file().map_or(0, <[u8]>::len);
                format!(
                    "{:?}",
                    (
                        changed,
                        [
                            found.parseable,
                            found.malformed,
                            found.unique_keys,
                            found.keyless,
                            bytes_after
                        ]
                    )
                )
            }
        })
    }

    fn landed(
        &self,
        before: &model::Queue,
        in_flight: Option<&Op>,
        disk: &Mount,
    ) -> Result<model::Queue, String> {
        self.explain(before, in_flight, disk, Earlier::Durable)
    }

    fn landed_on_unsynced_work(
        &self,
        before: &model::Queue,
        in_flight: Option<&Op>,
        unfinished: &[Op],
        disk: &Mount,
    ) -> Result<model::Queue, String> {
        let rows = unfinished.iter().flat_map(|op| match op {
            Op::Append(bytes) => rows_of(bytes),
            Op::Compact => Vec::new(),
        });
        let rows = Vec::from_iter(rows.map(Vec::from));
        self.explain(before, in_flight, disk, Earlier::Unsynced(&rows))
    }

    fn accepts(&self, model: &model::Queue, view: &Vec<String>) -> Result<(), String> {
        if self.tuning.is_wide() {
            return same_lines("a read", &wide::expected_readings(model), view);
        }
        same_lines("a read", &model.read(), view)
    }

    fn is_canonical(&self, model: &model::Queue, disk: &Mount) -> Result<(), String> {
        let expected = model.file().map(|bytes| (FILE.to_owned(), bytes.to_vec()));
        same_files(&expected.into_iter().collect(), &disk.files(Self::is_data)?)
    }

    fn identify(&self, model: &model::Queue) -> Option<Vec<u8>> {
        Some(
            model
                .file()
                .map_or(Vec::new(), |bytes| [b"=", bytes].concat()),
        )
    }

    fn merge(files: &mut [Version]) {
        merge_damaged_lines(files);
    }

    fn has_room(op: &Op, files: &[Version], lines_max: usize) -> bool {
        let held = lines(files.iter().filter(|file| file.path.ends_with(FILE)));
        match op {
            Op::Append(bytes) => held + batch_lines(bytes).len() <= lines_max,
            Op::Compact => true,
        }
    }

    fn links(&self) -> Vec<(String, String)> {
        Vec::from_iter(
            self.tuning
                .through_link
                .then(|| (LINK.into(), format!("../{FILE}"))),
        )
    }

    fn refusal(&self, files: &Files, op: Option<&Op>) -> Refusal {
        let file = files.get(FILE).cloned().unwrap_or_default();
        let of_the_file = refusal_of(&file);
        match op {
            None => of_the_file,
            Some(Op::Append(bytes)) if rows_of(bytes).is_empty() => refusal_of(bytes),
            Some(Op::Append(bytes)) => of_the_file.max(refusal_of(bytes)),
            // It must not bring a line to the top that makes the file look like another format.
            Some(Op::Compact) => {
                let mut compacted = model::Queue::new(Some(file), &self.key);
                compacted.compact();
                of_the_file.max(refusal_of(compacted.file().unwrap_or_default()))
            }
        }
    }
}

impl Workload for QueueSubject {
    const NAME: &str = "queue";
    const FAMILIES: &[Family] = &[
        Family {
            name: "random sequences",
            setup: 0..=8,
            ops: 1..=6,
            crash_sequences: [40, 600, 10_000],
            model_sequences: [0; 3],
        },
        Family {
            name: WIDE,
            setup: 0..=4,
            ops: 1..=4,
            crash_sequences: [0; 3],
            model_sequences: [200, 4000, 40_000],
        },
    ];
    const MUST_REACH: &[&str] = &["queue.compact", "queue.torn-tail", "queue.newline"];

    fn scenarios() -> Vec<Scenario<Self>> {
        let scenario = |name, start: Files, ops| {
            Scenario::new(name, Case::new(Self::keyed_by(&["id"]), start, ops))
        };
        let holding = |text: &str| files([(FILE, text)]);
        let (one, superseded) = (
            jsonl([row("a", 1)]),
            jsonl([row("a", 1), row("b", 2), row("a", 3)]),
        );
        let two_rows = || vec![append([row("a", 4), row("c", 5)])];
        let nearly_a_page = jsonl([row(&"p".repeat(PAGE_BYTES as usize - 50), 1)]);
        let untidy = format!(
            "\u{feff}{}\r\n\ngarbage\n{superseded}{{\"no\":\"key\"}}\n{{\"torn\":",
            row("b", 1)
        );
        let tuned = |name, tuning, text: &str, ops| {
            Scenario::new(
                name,
                Case::new(Self::keyed_by(&["id"]).tuned(tuning), holding(text), ops),
            )
        };
        let mut abandoned = holding(&superseded);
        abandoned.extend(files([
            ("queue.jsonl.crashgate.tmp", &one),
            (LEASE_NAME, &dead_lease()),
        ]));
        vec![
            scenario("append", holding(&one), two_rows()),
            scenario("first append", Files::new(), vec![append([row("a", 1)])]).also_typed(
                "queue append store/queue.jsonl",
                &row("a", 4),
                READ_COMMAND,
            ),
            scenario("append across a page", holding(&nearly_a_page), two_rows()),
            scenario(
                "append after a torn line",
                holding(&format!("{one}{{\"id\":\"b")),
                vec![append([row("c", 5)])],
            ),
            scenario(
                "append after a row with no newline",
                holding(&row("b", 1)),
                two_rows(),
            )
            .also_typed("queue append store/queue.jsonl", &row("a", 4), READ_COMMAND),
            scenario("compact", holding(&superseded), vec![Op::Compact])
                .also_typed("queue compact store/queue.jsonl --key id", "", READ_COMMAND)
                .adopting_unsynced_work(),
            scenario(
                "compact an untidy file",
                holding(&untidy),
                vec![Op::Compact],
            ),
            scenario(
                "compact with nothing superseded",
                holding(&one),
                vec![Op::Compact],
            ),
            scenario("compact after a dead writer", abandoned, vec![Op::Compact]),
            scenario(
                "compact, then append",
                holding(&superseded),
                vec![Op::Compact, append([row("b", 6)])],
            ),
            tuned(
                "append and compact through a link",
                Tuning::LINKED,
                &one,
                vec![append([row("a", 2)]), Op::Compact],
            ),
            tuned(
                "append and compact in small pieces",
                Tuning::SMALL,
                superseded.trim_end(),
                vec![append([row("c", 4)]), Op::Compact],
            ),
        ]
    }

    fn closures(profile: Profile) -> Vec<Closure<Self>> {
        closures::all(profile)
    }

    fn typed_cases() -> Vec<Case<Self>> {
        // The file is new, and each row differs from the first in one member of the default key.
        let rows =
            [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]].map(|[source, model, hour]| {
                format!(r#"{{"source":{source},"model":{model},"hour_start":{hour}}}"#)
            });
        let beside = files([("other.txt", "")]);
        let new_queue = Case::new(
            Self::keyed_by(&model::DEFAULT_KEY),
            beside,
            vec![append(rows), Op::Compact],
        );
        vec![large::typed(), new_queue]
    }

    fn large_cases(profile: Profile) -> Vec<Case<Self>> {
        vec![large::case(profile)]
    }

    fn cases_with_other_errors(profile: Profile) -> Vec<Case<Self>> {
        let start = files([(FILE, &jsonl([row("a", 1), row("a", 2)]))]);
        let ops = vec![append([row("b", 3)]), Op::Compact];
        let case = |tuning| {
            Case::new(
                Self::keyed_by(&["id"]).tuned(tuning),
                start.clone(),
                ops.clone(),
            )
        };
        Tuning::with_each_error(profile).map(case).collect()
    }

    fn variants(&self) -> Vec<(&'static str, Self)> {
        let tuned = |(name, tuning)| (name, self.clone().tuned(tuning));
        self.tuning.variants().map(tuned).into()
    }

    fn races() -> Vec<Race<Self>> {
        let superseded = jsonl([row("a", 1), row("b", 2), row("a", 3)]);
        let race = |name, start: Files, actors| {
            let ops = vec![Op::Compact, append([row("c", 4)]), append([row("b", 5)])];
            Race {
                name,
                case: Case::new(Self::keyed_by(&["id"]), start, ops),
                actors,
            }
        };
        let start = || files([(FILE, &superseded)]);
        let (compactor, writer) = (
            || Actor::Writer(vec![0]),
            |number| Actor::Writer(vec![number]),
        );
        let through_a_link = |name, actors| {
            let mut race = race(name, start(), actors);
            race.case.layout.tuning = Tuning::LINKED;
            race
        };
        let dead_holder = files([(FILE, &superseded), (LEASE_NAME, &dead_lease())]);
        vec![
            race(
                "an append and a compaction",
                start(),
                vec![compactor(), writer(1)],
            ),
            race(
                "two first appends",
                Files::new(),
                vec![writer(1), writer(2)],
            ),
            race(
                "a writer, a compactor and a reader",
                start(),
                vec![compactor(), Actor::Writer(vec![1, 2]), Actor::Reader],
            ),
            race(
                "a foreign writer and a compaction",
                start(),
                vec![compactor(), Actor::Foreign(1)],
            ),
            race(
                "a foreign compaction, a writer and a reader",
                start(),
                vec![Actor::Foreign(0), writer(1), Actor::Reader],
            ),
            through_a_link(
                "a foreign writer and a compaction through a link",
                vec![compactor(), Actor::Foreign(1)],
            ),
            race(
                "a dead holder's lease",
                dead_holder,
                vec![compactor(), writer(1), Actor::Foreign(2)],
            ),
        ]
    }

    fn planted_bugs() -> Vec<PlantedBug> {
        [
            PlantedBug::of_the_disk::<Self>(),
            vec![super::bugs::losing_a_row()],
            super::bugs::of_appends(),
            super::bugs::of_locks(),
            vec![super::bugs::remembering_a_read().for_check(closures::HANDLES)],
        ]
        .concat()
    }

    fn arbitrary_start(family: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)> {
        if family == WIDE {
            return wide::start(u);
        }
        let subject = Self::keyed_by(u.choose(&[&["id"][..], &model::DEFAULT_KEY])?)
            .tuned(Tuning::arbitrary(u)?);
        let mut text = String::from(*u.choose(&["", "", "", "\u{feff}"])?);
        let rows = u.int_in_range(0..=6)?;
        for _ in 0..rows {
            text += &(subject.arbitrary_row(u)?
                + u.choose(&["\n", "\n", "\n", "\r\n", "\n\n", "\nnull\n"])?);
        }
        Ok((
            subject,
            if rows == 0 {
                Files::new()
            } else {
                files([(FILE, &text)])
            },
        ))
    }

    fn arbitrary_op(&self, _: &[&Op], u: &mut Unstructured<'_>) -> arbitrary::Result<Op> {
        if u.ratio(1, 4)? {
            return Ok(Op::Compact);
        }
        if self.tuning.is_wide() {
            return Ok(Op::Append(wide::lines(self, 8, u)?.into_bytes().into()));
        }
        Ok(append(
            (0..u.int_in_range(1..=3)?)
                .map(|_| self.arbitrary_row(u))
                .collect::<Result<Vec<_>, _>>()?,
        ))
    }
}

impl RawInputs for QueueSubject {
    fn raw_case(bytes: &[u8]) -> Case<Self> {
        let start = [FILE, LEASE_NAME].map(|path| (path.to_owned(), bytes.to_vec()));
        // A lease that parses may be a live one, which would rightly keep us out.
        let files = start
            .into_iter()
            .take(if bytes.contains(&b'{') { 1 } else { 2 })
            .collect();
        Case::new(
            Self::keyed_by(&["id"]),
            files,
            vec![Op::Compact, Op::Append(bytes.into())],
        )
    }

    fn seeds() -> Vec<Vec<u8>> {
        let awkward = "\u{feff}{\"id\":5,\"v\":1e999}\r\n{ \"id\" : 0.5e1 , \"7\":[{\"s\":\"\\ud800\\n\"}] }\n\u{2028}\nnull\n{\"id\":\"\\u0061\"}\n{\"id\":\"a\",\"id\":[1.0,-0]}\n{\"id\":[1,0]}\n{\"id\":";
        let array_inside = "{\"id\":1}\n[{\"id\":2}]\n{\"id\":1}\n";
        [
            &jsonl([row("a", 1), row("b", 2), row("a", 3)]),
            awkward,
            array_inside,
            "[\n  {\"id\":1}\n]\n",
            "no json\n",
        ]
        .map(Vec::from)
        .into_iter()
        .chain([vec![0xff]])
        .collect()
    }
}

impl Rehearsal for QueueSubject {
    fn rehearsal(path: &Path, key: &[String]) -> crashgate_gate::Result<Case<Self>> {
        let bytes = std::fs::read(path).map_err(Error::io("read", path))?;
        let subject = if key.is_empty() {
            Self::keyed_by(&model::DEFAULT_KEY)
        } else {
            QueueSubject {
                key: key.into(),
                tuning: Tuning::REAL,
            }
        };
        // A file that compaction refuses is bad input, and no violation.
        Queue::at(path).keyed_by(&subject.key).plan_compaction()?;
        Ok(Case::new(
            subject,
            Files::from([(FILE.into(), bytes)]),
            vec![Op::Compact],
        ))
    }
}

fn dead_lease() -> String {
    super::leases::of_a_dead_holder(LeaseKind::Queue)
}
