//! bb's rules for which lifecycles may fold, in the order that it applies them.

use super::event::{
    ITEM_COMPLETED, ITEM_STARTED, MANAGER_MESSAGE, TURN_COMPLETED, TURN_REQUESTED, TURN_STARTED,
};
use super::failure::Failure;
use super::history::{self, Record};
use super::lookups::{Head, Lookups};
use super::payload::{COMMAND_DELTA, Expected, FILE_CHANGE_DELTA, Kind};
use super::rules::Fold;
use crate::store::json::{Json, Object, Text, is_safe_integer};

macro_rules! skip_reasons {
    ($($reason:ident = $name:literal,)*) => {
        /// Why a lifecycle was left whole.
        #[derive(Clone, Copy)]
        pub(crate) enum Skip { $($reason,)* }

        impl Skip {
            /// The reasons as places that the gate must reach.
            #[cfg(feature = "verify")]
            pub(crate) const PLACES: &[&str] = &[$(concat!("events.skip.", $name),)*];

            pub(super) fn name(self) -> &'static str {
                match self { $(Skip::$reason => $name,)* }
            }
        }
    };
}

skip_reasons! {
    UnsupportedKind = "unsupported-kind",
    MissingScope = "missing-scope",
    SupportBudget = "support-budget",
    IncompatibleLifecycle = "incompatible-lifecycle",
    AmbiguousCompletion = "ambiguous-completion",
    AmbiguousStart = "ambiguous-start",
    LateItemEvent = "late-item-event",
    IncompatibleEnvelope = "incompatible-envelope",
    Unsettled = "unsettled",
    UnprunedDeltas = "unpruned-or-unsupported-deltas",
    BoundaryBudget = "boundary-budget",
    OutputOrderBoundary = "output-order-boundary",
    BoundaryPayloadBudget = "boundary-payload-budget",
    EditBoundary = "edit-or-context-boundary",
    PayloadBudget = "payload-budget",
    MalformedPayload = "malformed-payload",
    CompletionStatus = "completion-status",
    EmptyOutput = "empty-output",
    UncontainedText = "missing-start-uncontained-text",
}

/// Why a candidate gives no fold.
pub(super) enum Halt {
    /// It is folded already, or has no start or delta.
    NothingToFold,
    Skip(Skip),
    Failure(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Halt {
        Halt::Failure(failure)
    }
}

impl From<Skip> for Halt {
    fn from(reason: Skip) -> Halt {
        Halt::Skip(reason)
    }
}

fn skip_if(broken: bool, reason: Skip) -> Result<(), Halt> {
    if broken { Err(reason.into()) } else { Ok(()) }
}

/// The rewrite of the lifecycle that `candidate` completes. The first rule that it breaks is the one counted.
pub(super) fn plan_fold(lookups: &mut Lookups, candidate: &Head) -> Result<Fold, Halt> {
    let kind = candidate
        .item_kind
        .as_deref()
        .and_then(Kind::named)
        .ok_or(Skip::UnsupportedKind)?;
    let (turn, item) = candidate
        .turn_id
        .as_deref()
        .zip(candidate.item_id.as_deref())
        .ok_or(Skip::MissingScope)?;
    if candidate.has_history {
        return Err(Halt::NothingToFold);
    }
    let mut peers = Vec::new();
    let mut turn_rows = Vec::new();
    for event_type in [ITEM_STARTED, ITEM_COMPLETED]
        .iter()
        .chain(kind.delta_types())
    {
        let found = lookups.in_turn(turn, event_type, Some(item))?;
        peers.extend(found.ok_or(Skip::SupportBudget)?);
    }
    for event_type in [TURN_STARTED, TURN_COMPLETED] {
        let found = lookups.in_turn(turn, event_type, None)?;
        turn_rows.extend(found.ok_or(Skip::SupportBudget)?);
    }
    check_peers(candidate, &peers)?;
    let settling = settling_row(candidate, &turn_rows).ok_or(Skip::Unsettled)?;
    let sources = sources_among(peers)?;
    let first_sequence = sources.first().ok_or(Halt::NothingToFold)?.sequence;
    check_boundaries(lookups, kind, first_sequence, candidate.sequence)?;
    skip_if(
        !lookups.charge(sources.iter().chain([candidate, settling])),
        Skip::PayloadBudget,
    )?;

    let item_id = &Json::String(Text::new(item));
    let expected = Expected {
        kind,
        item_id,
        has_provider_column: candidate.provider.is_some(),
    };
    payload_of(lookups, settling, &expected)?;
    let owner = record_of(lookups, candidate, &expected)?;
    let records = sources
        .iter()
        .map(|source| record_of(lookups, source, &expected));
    let mut records = records.collect::<Result<Vec<_>, _>>()?;
    check_outcome(kind, &owner.data, &mut records)?;
    Ok(Fold {
        owner_id: candidate.id.clone(),
        source_bytes: sources.iter().map(|source| source.data_bytes).sum(),
        source_ids: sources.into_iter().map(|source| source.id).collect(),
        first_sequence,
        metadata: history::encode(&owner, &records),
    })
}

fn count_of(event_type: &str, heads: &[Head]) -> usize {
    heads
        .iter()
        .filter(|head| head.event_type == event_type)
        .count()
}

/// The rows of one item id must be one lifecycle, since restored events take their columns from the owner.
fn check_peers(candidate: &Head, peers: &[Head]) -> Result<(), Halt> {
    let is_another_item = |peer: &Head| {
        let names_kind = matches!(peer.event_type, ITEM_STARTED | ITEM_COMPLETED);
        peer.parent != candidate.parent || (names_kind && peer.item_kind != candidate.item_kind)
    };
    let is_from_elsewhere = |peer: &Head| {
        peer.environment != candidate.environment || peer.provider != candidate.provider
    };
    skip_if(
        peers.iter().any(is_another_item),
        Skip::IncompatibleLifecycle,
    )?;
    skip_if(
        count_of(ITEM_COMPLETED, peers) != 1,
        Skip::AmbiguousCompletion,
    )?;
    skip_if(count_of(ITEM_STARTED, peers) > 1, Skip::AmbiguousStart)?;
    skip_if(
        peers.iter().any(|peer| peer.sequence > candidate.sequence),
        Skip::LateItemEvent,
    )?;
    skip_if(
        peers.iter().any(is_from_elsewhere),
        Skip::IncompatibleEnvelope,
    )
}

/// The first end of the candidate's turn after it, unless the turn also starts again.
fn settling_row<'a>(candidate: &Head, turn_rows: &'a [Head]) -> Option<&'a Head> {
    let mut later = turn_rows.iter().filter(|row| {
        row.sequence > candidate.sequence
            && row.provider == candidate.provider
            && (row.parent.is_none() || row.parent == candidate.parent)
    });
    let restarts = later.clone().any(|row| row.event_type == TURN_STARTED);
    later.next().filter(|_| !restarts)
}

/// The start and the deltas, in sequence order. No kind has more than two types of delta.
fn sources_among(mut peers: Vec<Head>) -> Result<Vec<Head>, Halt> {
    let is_unpruned =
        |peer: &Head| peer.event_type == FILE_CHANGE_DELTA || count_of(peer.event_type, &peers) > 1;
    skip_if(peers.iter().any(is_unpruned), Skip::UnprunedDeltas)?;
    peers.retain(|peer| peer.event_type != ITEM_COMPLETED);
    peers.sort_unstable_by_key(|peer| peer.sequence);
    Ok(peers)
}

/// The completion must not move past a place where history may be cut, or past another output.
fn check_boundaries(
    lookups: &mut Lookups,
    kind: Kind,
    first: i64,
    completion: i64,
) -> Result<(), Halt> {
    let mut spanned = |event_types: [&'static str; 2]| {
        let mut heads = Vec::new();
        for event_type in event_types {
            heads.extend(
                lookups
                    .between(event_type, first, completion)?
                    .ok_or(Skip::BoundaryBudget)?,
            );
        }
        Ok::<_, Halt>(heads)
    };
    let boundaries = spanned([TURN_REQUESTED, "system/operation"])?;
    if kind == Kind::Message {
        let is_output = |head: &Head| {
            head.event_type == MANAGER_MESSAGE || head.item_kind.as_deref() == Some(kind.name())
        };
        skip_if(
            spanned([ITEM_COMPLETED, MANAGER_MESSAGE])?
                .iter()
                .any(is_output),
            Skip::OutputOrderBoundary,
        )?;
    }
    skip_if(!lookups.charge(&boundaries), Skip::BoundaryPayloadBudget)?;
    for boundary in &boundaries {
        let body = lookups.body(boundary)?;
        skip_if(
            body.is_none_or(|(data, _)| lookups.tx.rules.is_edit_boundary(&data)),
            Skip::EditBoundary,
        )?;
    }
    Ok(())
}

fn payload_of(lookups: &Lookups, head: &Head, expected: &Expected) -> Result<(Object, i64), Halt> {
    let (data, created_at) = lookups.body(head)?.ok_or(Skip::MalformedPayload)?;
    Ok((
        expected
            .parse(head.event_type, &data)
            .ok_or(Skip::MalformedPayload)?,
        created_at,
    ))
}

/// A row that metadata could not hold, or not give back, counts as malformed too.
fn record_of(lookups: &Lookups, head: &Head, expected: &Expected) -> Result<Record<Object>, Halt> {
    let (data, created_at) = payload_of(lookups, head, expected)?;
    let item_kind = head
        .item_kind
        .as_deref()
        .map(|name| Kind::named(name).ok_or(Skip::MalformedPayload));

    let fits = !head.id.is_empty()
        && head.sequence >= 1
        && is_safe_integer(head.sequence)
        && is_safe_integer(created_at);
    skip_if(!fits || head.has_history, Skip::MalformedPayload)?;
    let Head {
        sequence,
        event_type,
        ..
    } = *head;
    Ok(Record {
        id: head.id.clone(),
        sequence,
        created_at,
        event_type,
        item_kind: item_kind.transpose()?,
        data,
    })
}

/// Empties a command delta's text, which is the one thing that folding loses.
fn check_outcome(
    kind: Kind,
    completion: &Object,
    records: &mut [Record<Object>],
) -> Result<(), Halt> {
    let text_in_item = |name| completion.get("item")?.as_object()?.get(name)?.as_text();
    let is_pending = text_in_item("status").is_some_and(|status| status.spelling() == "pending");
    skip_if(
        matches!(kind, Kind::Command | Kind::FileChange) && is_pending,
        Skip::CompletionStatus,
    )?;

    let has_start = records
        .iter()
        .any(|record| record.event_type == ITEM_STARTED);
    if let Some(delta) = records
        .iter_mut()
        .find(|record| record.event_type == COMMAND_DELTA)
    {
        let output =
            text_in_item("aggregatedOutput").filter(|output| !output.spelling().is_empty());
        let output = output.ok_or(Skip::EmptyOutput)?;
        let text = delta.data.get("delta").and_then(Json::as_text);
        skip_if(
            !has_start && !text.is_some_and(|text| output.contains(text)),
            Skip::UncontainedText,
        )?;
        empty_delta(&mut delta.data);
    }
    Ok(())
}

pub(super) fn empty_delta(payload: &mut Object) {
    payload.insert(Text::new("delta"), Json::String(Text::new("")));
}
