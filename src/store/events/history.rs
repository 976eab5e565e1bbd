//! The metadata column: folded events, less what they share with their owner.
//!
//! `[1, completionSequence, completionCreatedAt, [1, [record, ...]]]`, where a record is
//! `[id, sequence, createdAt, type, itemKind, [rest, sharedFields, sharedItemFields]]`.

use smallvec::SmallVec;

use super::event::{Event, ITEM_COMPLETED, ITEM_STARTED};
use super::payload::{FILE_CHANGE_DELTA, Kind};
use crate::store::json::{Frame, Json, Members, Object, Raw, Syntax, Text};

const RECORDS_MAX: usize = 3;
/// bb may shorten these in the owner later, which must not change what is restored.
const NEVER_SHARED: [&str; 4] = ["aggregatedOutput", "result", "resultText", "truncation"];

/// A folded event, without the columns that it has in common with its owner.
#[derive(Clone)]
pub(super) struct Record<Data = String> {
    pub id: String,
    pub sequence: i64,
    pub created_at: i64,
    pub event_type: &'static str,
    pub item_kind: Option<Kind>,
    pub data: Data,
}

/// What one owner's metadata stands for.
#[derive(Clone)]
pub(super) struct History {
    pub completion_sequence: i64,
    pub completion_created_at: i64,
    pub records: Vec<Record>,
}

/// The metadata that folds `records` into `owner`.
pub(super) fn encode(owner: &Record<Object>, records: &[Record<Object>]) -> String {
    let records: Vec<_> = records
        .iter()
        .map(|record| encode_record(record, &owner.data))
        .collect();
    format!(
        "[1,{},{},[1,[{}]]]",
        owner.sequence,
        owner.created_at,
        records.join(",")
    )
}

fn encode_record(record: &Record<Object>, owner: &Object) -> String {
    let (mut rest, shared) = split(&record.data, owner, &["item"]);
    let mut shared_in_item = Json::Array(Vec::new());
    if let (Some(Json::Object(item)), Some(Json::Object(owner_item))) =
        (record.data.get("item"), owner.get("item"))
    {
        let item_rest;
        (item_rest, shared_in_item) = split(item, owner_item, &NEVER_SHARED);
        rest.insert(Text::new("item"), Json::Object(item_rest));
    }
    let Record {
        sequence,
        created_at,
        event_type,
        ..
    } = record;
    let id = Json::String(Text::new(&record.id));
    let kind = record
        .item_kind
        .map_or(Json::Null, |kind| Json::String(Text::new(kind.name())));
    format!(
        r#"[{id},{sequence},{created_at},"{event_type}",{kind},[{rest},{shared},{shared_in_item}]]"#
    )
}

/// The members that differ from the owner's, and the names of those that do not.
fn split(object: &Object, owner: &Object, never_shared: &[&str]) -> (Object, Json) {
    let mut rest = Object::default();
    let mut shared = Vec::new();
    for (name, value) in object.iter() {
        if !never_shared.contains(&name.spelling()) && owner.get(name.spelling()) == Some(value) {
            shared.push(Json::String(name.clone()));
        } else {
            rest.insert(name.clone(), value.clone());
        }
    }
    (rest, Json::Array(shared))
}

/// Why metadata cannot be used.
type Decoded<T> = Result<T, String>;

/// The members of a payload, and those of its item.
struct Payload<'a> {
    members: Members<'a>,
    item: Option<Members<'a>>,
}

impl<'a> Payload<'a> {
    fn read(frame: &mut Frame<'a>) -> Result<Payload<'a>, Syntax> {
        let (members, item) = frame.object("item")?;
        Ok(Payload { members, item })
    }

    fn of(data: &'a str) -> Result<Payload<'a>, Syntax> {
        let mut frame = Frame::of(data);
        let payload = Payload::read(&mut frame)?;
        frame.finish().map(|()| payload)
    }
}

/// A record as the metadata holds it.
struct RecordParts<'a> {
    columns: [Raw<'a>; 5],
    /// What differs from the owner's payload.
    rest: Payload<'a>,
    /// The names of the members that are taken from the owner's payload, and from its item.
    shared_names: [Vec<Raw<'a>>; 2],
}

impl<'a> RecordParts<'a> {
    fn read(frame: &mut Frame<'a>) -> Result<RecordParts<'a>, Syntax> {
        let columns = frame.open()?;
        frame.marks(",[")?;
        let rest = Payload::read(frame)?;
        let mut names = || frame.marks(",").and_then(|()| frame.array());
        let shared_names = [names()?, names()?];
        frame.marks("]]")?;
        Ok(RecordParts {
            columns,
            rest,
            shared_names,
        })
    }
}

/// Metadata of the right shape, not yet checked further.
struct Parts<'a> {
    versions: [Raw<'a>; 2],
    sequence: Raw<'a>,
    created_at: Raw<'a>,
    records: SmallVec<[RecordParts<'a>; RECORDS_MAX]>,
}

impl<'a> Parts<'a> {
    fn of(metadata: &'a str) -> Result<Parts<'a>, Syntax> {
        let mut frame = Frame::of(metadata);
        let mut records = SmallVec::new();
        let [version, sequence, created_at] = frame.open()?;
        frame.marks(",")?;
        let [list_version] = frame.open()?;
        frame.marks(",[")?;
        while records.is_empty() || frame.goes_on()? {
            records.push(RecordParts::read(&mut frame)?);
        }
        frame.marks("]]]")?;
        frame.finish()?;
        Ok(Parts {
            versions: [version, list_version],
            sequence,
            created_at,
            records,
        })
    }
}

impl History {
    pub(super) fn decode(metadata: &str, owner: &Event) -> Decoded<History> {
        History::decode_parts(metadata, owner)
            .map_err(|cause| format!("malformed completed_item_history: {cause}"))
    }

    fn decode_parts(metadata: &str, owner: &Event) -> Decoded<History> {
        ensure(
            owner.event_type == ITEM_COMPLETED,
            "the row is not a completion",
        )?;
        let Parts {
            versions,
            sequence,
            created_at,
            records,
        } = Parts::of(metadata)
            .map_err(|error| format!("it does not have the shape of version 1 ({error})"))?;
        ensure(
            versions.iter().all(|it| it.as_integer() == Some(1)),
            "its version is not 1",
        )?;
        ensure(records.len() <= RECORDS_MAX, "it holds more than 3 records")?;

        let shared = Payload::of(&owner.data).map_err(|_| "the row's data is not a JSON object")?;
        let history = History {
            completion_sequence: as_sequence(sequence)?,
            completion_created_at: as_time(created_at)?,
            records: records
                .into_iter()
                .map(|record| decode_record(record, &shared))
                .collect::<Decoded<_>>()?,
        };
        for (index, record) in history.records.iter().enumerate() {
            ensure(
                record.sequence < history.completion_sequence,
                "a record is not before the completion",
            )?;
            let is_new =
                |other: &Record| other.id != record.id && other.sequence != record.sequence;
            let is_distinct = record.id != owner.id && history.records[..index].iter().all(is_new);
            ensure(is_distinct, "an id or a sequence is repeated")?;
        }
        let first = history.records.iter().map(|record| record.sequence).min();
        ensure(
            first == Some(owner.sequence),
            "the row is not at its first record's sequence",
        )?;
        Ok(history)
    }

    /// Adds the events that `owner` stands for, itself included.
    pub(super) fn unfold(self, owner: Event, events: &mut Vec<Event>) {
        events.extend(self.records.into_iter().map(|record| Event {
            id: record.id,
            thread_id: owner.thread_id.clone(),
            environment_id: owner.environment_id.clone(),
            scope_kind: owner.scope_kind.clone(),
            turn_id: owner.turn_id.clone(),
            provider_thread_id: owner.provider_thread_id.clone(),
            sequence: record.sequence,
            event_type: record.event_type.into(),
            item_id: owner.item_id.clone(),
            item_kind: record.item_kind.map(|kind| kind.name().into()),
            parent_tool_call_id: owner.parent_tool_call_id.clone(),
            data: record.data,
            created_at: record.created_at,
        }));
        events.push(Event {
            sequence: self.completion_sequence,
            created_at: self.completion_created_at,
            ..owner
        });
    }
}

/// `shared` is the owner's current payload.
fn decode_record<'a>(record: RecordParts<'a>, shared: &Payload<'a>) -> Decoded<Record> {
    let [id, sequence, created_at, event_type, kind] = record.columns;
    let deltas = Kind::ALL
        .iter()
        .flat_map(|kind| kind.delta_types())
        .filter(|&&it| it != FILE_CHANGE_DELTA);
    let event_type = event_type.as_text().and_then(|text| {
        [ITEM_STARTED]
            .into_iter()
            .chain(deltas.copied())
            .find(|&known| known == text.spelling())
    });
    let item_kind = kind.as_text().and_then(|name| Kind::named(name.spelling()));
    ensure(
        item_kind.is_some() || kind.is_null(),
        "a record has an unknown kind",
    )?;
    Ok(Record {
        id: id
            .as_string()
            .filter(|id| !id.is_empty())
            .ok_or("a record has no id")?,
        sequence: as_sequence(sequence)?,
        created_at: as_time(created_at)?,
        event_type: event_type.ok_or("a record has a type that does not fold")?,
        item_kind,
        data: restore_payload(record.rest, record.shared_names, shared)?,
    })
}

/// Splices source text together, which is several times faster than building values.
fn restore_payload<'a>(
    Payload { mut members, item }: Payload<'a>,
    [names, item_names]: [Vec<Raw<'a>>; 2],
    shared: &Payload<'a>,
) -> Decoded<String> {
    share(&mut members, names, Some(&shared.members), &["item"])?;

    let has_item = item.is_some();
    let mut item = item.unwrap_or_default();
    share(&mut item, item_names, shared.item.as_ref(), &NEVER_SHARED)?;
    ensure(
        has_item || item.iter().next().is_none(),
        "a record shares members of an item that it lacks",
    )?;

    ensure(
        members
            .iter()
            .chain(item.iter())
            .all(|&(_, value)| is_finite(value)),
        "a number is not finite",
    )?;

    // Four marks go with each member: two quotes, a colon, and a comma or a brace.
    let printed_len =
        |(name, value): &(Text, Raw)| name.spelling().len() + value.source().len() + 4;
    let len_max: usize = members.iter().chain(item.iter()).map(printed_len).sum();
    let mut data = String::with_capacity(len_max + 2);
    print_object(&mut data, &members, |data, name, value| match name {
        "item" if has_item => print_object(data, &item, |data, _, value| data.push_str(value)),
        _ => data.push_str(value),
    });
    Ok(data)
}

fn is_finite(value: Raw) -> bool {
    let is_finite = |token: Raw| !token.is_number() || token.as_number().is_none_or(f64::is_finite);
    value.is_string() || value.is_null() || value.tokens().all(is_finite)
}

/// Appends the owner's members that `names` lists.
fn share<'a>(
    members: &mut Members<'a>,
    names: Vec<Raw<'a>>,
    owner: Option<&Members<'a>>,
    forbidden: &[&str],
) -> Decoded<()> {
    for name in names {
        let name = name
            .as_text()
            .filter(|name| !forbidden.contains(&name.spelling()));
        let name = name.ok_or("a shared name is not a string, or may not be shared")?;
        let value = owner.and_then(|it| it.get(name.spelling()));
        let value = value.ok_or_else(|| {
            format!(
                "the row's data lacks the shared member \"{}\"",
                name.spelling()
            )
        })?;
        members.push(name, value);
    }
    Ok(())
}

fn print_object(
    text: &mut String,
    members: &Members,
    print_value: impl Fn(&mut String, &str, &str),
) {
    text.push('{');
    for (position, (name, value)) in members.iter().enumerate() {
        if position > 0 {
            text.push(',');
        }
        text.push('"');
        text.push_str(name.spelling());
        text.push_str("\":");
        print_value(text, name.spelling(), value.source());
    }
    text.push('}');
}

fn as_sequence(value: Raw) -> Decoded<i64> {
    Ok(value
        .as_integer()
        .filter(|&it| it >= 1)
        .ok_or("a sequence is not a safe integer of at least 1")?)
}

fn as_time(value: Raw) -> Decoded<i64> {
    Ok(value.as_integer().ok_or("a time is not a safe integer")?)
}

fn ensure(holds: bool, cause: &str) -> Decoded<()> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(completion: i64, records: &[(&str, i64, &str)]) -> Decoded<History> {
        let owner = r#"{"id":"o","thread_id":"t","sequence":1,"type":"item/completed","data":{"item":{"a":1}}}"#;
        let record =
            |(id, sequence, rest): &(&str, i64, &str)| format!(r#"["{id}",{sequence},0,{rest}]"#);
        let records: Vec<_> = records.iter().map(record).collect();
        let metadata = format!("[1,{completion},0,[1,[{}]]]", records.join(","));
        History::decode(
            &metadata,
            &super::super::line::parse(owner).unwrap().row.event,
        )
    }

    const VALID: &str = r#""item/started","reasoning",[{"item":{"b":"1e999"}},[],["a"]]"#;

    #[test]
    fn up_to_three_distinct_records_come_before_their_completion() {
        let three = [("a", 1, VALID), ("b", 2, VALID), ("c", 3, VALID)];
        assert_eq!(
            decode(4, &three).unwrap().records[2].data,
            r#"{"item":{"b":"1e999","a":1}}"#
        );
        assert!(
            decode(3, &three).is_err()
                && decode(5, &[&three[..], &[("d", 4, VALID)]].concat()).is_err()
        );
        for (id, sequence) in [("a", 2), ("b", 1), ("o", 2), ("", 2), ("b", 0)] {
            assert!(
                decode(4, &[three[0], (id, sequence, VALID)]).is_err(),
                "{id} {sequence}"
            );
        }
    }

    #[test]
    fn a_record_that_no_sweep_writes_is_refused() {
        for (rest, cause) in [
            (
                r#""item/fileChange/outputDelta",null,[{},[],[]]"#,
                "does not fold",
            ),
            (r#""item/started","other",[{},[],[]]"#, "unknown kind"),
            (
                r#""item/started",null,[{},["item"],[]]"#,
                "may not be shared",
            ),
            (
                r#""item/started",null,[{},[],["a"]]"#,
                "an item that it lacks",
            ),
            (
                r#""item/started",null,[{"a":[1,1e999]},[],[]]"#,
                "not finite",
            ),
        ] {
            assert!(
                decode(2, &[("a", 1, rest)]).err().unwrap().ends_with(cause),
                "{rest}"
            );
        }
    }
}
