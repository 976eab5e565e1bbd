//! Queues of many rows whose keys are near twins, and every way to read one.

use arbitrary::{Result, Unstructured};
use crashgate_gate::{Files, files};
use crashgate_model::queue as model;

use super::{FILE, QueueSubject};
use crate::queue::Queue;
use crate::subjects::tuning::Tuning;
use crate::subjects::values;

const KEYS: [&[&str]; 6] = [
    &["id"],
    &["id"],
    &["id", "i"],
    &["é\n", "7"],
    &model::DEFAULT_KEY,
    &["a", "b", "c", "d", "e", "f", "g", "h", "id"],
];

pub(super) fn start(u: &mut Unstructured<'_>) -> Result<(QueueSubject, Files)> {
    let subject = QueueSubject::keyed_by(u.choose(&KEYS)?).tuned(Tuning::arbitrary_wide(u)?);
    let text = lines(&subject, 40, u)?;
    Ok((subject, files([(FILE, &text)])))
}

pub(super) fn lines(
    subject: &QueueSubject,
    count_max: usize,
    u: &mut Unstructured<'_>,
) -> Result<String> {
    let line = |u: &mut Unstructured<'_>| {
        if u.ratio(1, 10)? {
            values::flawed_line(u)
        } else {
            row(subject, u)
        }
    };
    let lines = (0..u.int_in_range(1..=count_max)?)
        .map(|_| line(u))
        .collect::<Result<Vec<_>>>()?;
    values::framed(&lines, u)
}

fn row(subject: &QueueSubject, u: &mut Unstructured<'_>) -> Result<String> {
    let twins = subject.tuning.twins.unwrap_or_default();
    let mut members = vec![format!(
        r#""n":{}{}"#,
        u.arbitrary::<u16>()?,
        values::members(2, u)?
    )];
    // Long keys would never meet if all their members varied.
    let varying = (subject.key.len() > 3).then_some(u.choose_index(subject.key.len())?);
    for (position, name) in subject.key.iter().enumerate() {
        let name = serde_json::json!(name).to_string();
        if varying.is_some_and(|varying| varying != position) {
            members.push(format!("{name}:0"));
            continue;
        }
        let mut member = || Ok(format!("{name}:{}", values::twin_value(twins, u)?));
        let [member, other] = [member()?, member()?];
        let spelled = match u.int_in_range(0..=15)? {
            0 => format!(r#""nested":{{{member}}}"#),
            1 => format!("{other},{member}"),
            2 => format!(r#"{member},"nested":{{{other}}}"#),
            3 => format!("{member},{}", other.replacen("\":", "2\":", 1)),
            4 => member.replacen("\"i", r#""\u0069"#, 1),
            5 => member.replacen("\"i", "\"I", 1),
            _ => member,
        };
        members.insert(u.choose_index(members.len() + 1)?, spelled);
    }
    let space = u.choose(&["", "", "", "", "", " "])?;
    Ok(format!("{space}{{{}}}{space}", members.join(",")))
}

/// The rows, then the same as they are printed, then what the commands that change nothing say.
pub(super) fn readings(queue: &Queue) -> crashgate_gate::Result<Vec<String>> {
    let mut printed = Vec::new();
    let figures = queue.read_into(&mut printed)?;
    let plan = queue.plan_compaction()?;
    if [&queue.figures()?, &queue.doctor()?.figures, &plan.before] != [&figures; 3] {
        return Err("two commands count the same file differently".into());
    }
    let counts = [
        figures.rows,
        figures.damaged,
        figures.keys,
        figures.superseded,
        plan.bytes_after,
    ];
    let mut readings = queue.read()?;
    readings.extend([String::from_utf8(printed)?, format!("{counts:?}")]);
    Ok(readings)
}

pub(super) fn expected_readings(queue: &model::Queue) -> Vec<Vec<u8>> {
    let figures = queue.figures();
    let mut compacted = queue.clone();
    compacted.compact();
    let bytes_after = compacted.file().map_or(0, <[u8]>::len);
    let counts = [
        figures.parseable,
        figures.malformed,
        figures.unique_keys,
        figures.superseded,
        bytes_after,
    ];
    let mut readings = queue.read();
    let printed = readings
        .iter()
        .flat_map(|row| [row, &b"\n"[..]].concat())
        .collect();
    readings.extend([printed, format!("{counts:?}").into()]);
    readings
}
