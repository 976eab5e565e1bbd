//! The row logs' closures, and what makes their states repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crashgate_gate::{Case, Closure, Edit, Files, Moves, Profile, SetupStep, Version};
use memchr::memmem;

use super::cases::{JOURNAL, apply, request};
use super::{Op, RowsSubject};
use crate::subjects::batch_lines;
use crate::subjects::closures::lines;

pub(super) const HANDLES: &str = "closure: an open handle";

/// Each try that is cut off leaves generations behind. With more log files than this, no operation is made.
const LOG_FILES_MAX: usize = 3;

pub(super) fn all(profile: Profile) -> Vec<Closure<RowsSubject>> {
    let update = |session, id, n| apply([request(session, id, n)]);
    let ops = [
        update("s", "a", 2),
        Op::Recover,
        Op::Settle,
        update("t", "b", 1),
        update("s", "a", 3),
    ];
    // Each size is a number of these operations, of lines in the journals, and of unsynced changes.
    let closure = |name, setup: Vec<SetupStep<Op>>, moves, sizes: [[usize; 3]; 3]| {
        let [count, records, unsynced] = profile.pick(sizes);
        let case = Case::new(RowsSubject::COMPACTING, Files::new(), ops[..count].into());
        Closure::new(name, case.after(setup), moves, records, unsynced)
    };
    let work = || SetupStep::Do(update("s", "a", 1));
    let damaged = vec![work(), SetupStep::damage("requests", Edit::CutTail(1))];
    let unterminated = vec![work(), SetupStep::damage(JOURNAL, Edit::CutTail(1))];
    let costs = Case::new(
        RowsSubject::DEFAULT,
        Files::new(),
        vec![Op::Costs(1), Op::Costs(2), Op::Costs(3)],
    );
    vec![
        closure(
            "closure: crashes",
            vec![work()],
            Moves::Crashes,
            [[3, 2, 1], [3, 2, 2], [4, 2, 1]],
        ),
        closure(
            "closure: crashes of a new store",
            vec![],
            Moves::Crashes,
            [[2, 1, 1], [2, 1, 1], [3, 1, 1]],
        ),
        closure(
            "closure: crashes of a rebuild",
            damaged,
            Moves::Crashes,
            [[2, 1, 1], [3, 2, 2], [5, 2, 2]],
        ),
        closure(
            "closure: crashes of a journal without its last newline",
            unterminated,
            Moves::Crashes,
            [[1, 2, 1], [3, 2, 1], [3, 2, 2]],
        ),
        Closure::new(
            "closure: crashes of costs",
            costs.after(vec![work()]),
            Moves::Crashes,
            1,
            2,
        ),
        closure(
            "closure: crashes and faults",
            vec![work()],
            Moves::Faults,
            [[1, 2, 1], [2, 2, 1], [3, 2, 1]],
        ),
        closure(
            HANDLES,
            vec![work()],
            Moves::Handles,
            [[2, 3, 12], [4, 3, 12], [5, 3, 12]],
        ),
        closure(
            "closure: another program",
            vec![work()],
            Moves::Foreign,
            [[2, 3, 12], [4, 3, 12], [5, 4, 12]],
        ),
    ]
}

pub(super) fn has_room(op: &Op, files: &[Version], records_max: usize) -> bool {
    let is_a_journal =
        |file: &&Version| file.path.contains("/work-attribution/") && file.path.ends_with(".jsonl");
    let added = match op {
        Op::Apply { lines, .. } => batch_lines(lines).len(),
        _ => 0,
    };
    let logs = files.iter().filter(|file| in_a_path(&file.path).is_some());
    logs.count() <= LOG_FILES_MAX && lines(files.iter().filter(is_a_journal)) + added <= records_max
}

/// A place where a path or a manifest names a generation of a log.
struct Mention {
    log: Vec<u8>,
    generation: u64,
    digits: Range<usize>,
}

impl Mention {
    fn at(text: &[u8], log: &[u8], start: usize) -> Option<Mention> {
        let len = text[start..]
            .iter()
            .take_while(|it| it.is_ascii_digit())
            .count();
        let digits = start..start + len;
        Some(Mention {
            log: log.into(),
            generation: str::from_utf8(&text[digits.clone()]).ok()?.parse().ok()?,
            digits,
        })
    }
}

/// In `…/rows/requests.3.jsonl`.
fn in_a_path(path: &str) -> Option<Mention> {
    let (folder, name) = path.rsplit_once('/')?;
    let (log, _) = name.split_once('.').filter(|_| folder.ends_with("/rows"))?;
    Mention::at(
        path.as_bytes(),
        log.as_bytes(),
        folder.len() + log.len() + 2,
    )
}

/// In `"requests":{"generation":3`.
fn in_a_manifest(text: &[u8]) -> Vec<Mention> {
    const BEFORE: &[u8] = br#"":{"generation":"#;
    let mention = |end_of_name: usize| {
        let name = memchr::memrchr(b'"', &text[..end_of_name])? + 1;
        Mention::at(text, &text[name..end_of_name], end_of_name + BEFORE.len())
    };
    memmem::find_iter(text, BEFORE)
        .filter_map(mention)
        .collect()
}

/// Numbers the generations of each log from 0, in their order, and takes the time out of each manifest.
pub(super) fn rename(files: &mut [Version]) {
    const TIME: &[u8] = br#""updatedAt":""#;
    let is_a_manifest = |file: &Version| file.path.ends_with("/work.json");
    let mentions_in = |file: &Version| match is_a_manifest(file) {
        true => in_a_manifest(&file.bytes),
        false => Vec::from_iter(in_a_path(&file.path)),
    };
    let mentions: Vec<_> = files.iter().map(mentions_in).collect();
    let mut generations = BTreeMap::<&[u8], BTreeSet<u64>>::new();
    for mention in mentions.iter().flatten() {
        let of_the_log = generations.entry(&mention.log).or_default();
        of_the_log.insert(mention.generation);
    }

    for (file, mentions) in files.iter_mut().zip(&mentions) {
        let rank = |it: &Mention| {
            generations[&it.log[..]]
                .range(..it.generation)
                .count()
                .to_string()
        };
        if is_a_manifest(file) {
            let mut text = file.bytes.to_vec();
            for mention in mentions.iter().rev() {
                text.splice(mention.digits.clone(), rank(mention).into_bytes());
            }
            if let Some(start) = memmem::find(&text, TIME).map(|member| member + TIME.len()) {
                let time = text[start..].iter_mut().take_while(|byte| **byte != b'"');
                time.filter(|byte| byte.is_ascii_digit())
                    .for_each(|digit| *digit = b'0');
            }
            file.bytes = text.into();
        } else if let [mention] = &mentions[..] {
            file.path
                .replace_range(mention.digits.clone(), &rank(mention));
        }
    }
}
