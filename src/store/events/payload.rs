//! The item kinds that fold, and the payloads that bb accepts for them.

use super::event::{ITEM_COMPLETED, ITEM_STARTED, TURN_COMPLETED};
use crate::store::json::{Json, Object, expect_exact_numbers};

pub(super) const COMMAND_DELTA: &str = "item/commandExecution/outputDelta";
pub(super) const FILE_CHANGE_DELTA: &str = "item/fileChange/outputDelta";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Message,
    Reasoning,
    Command,
    FileChange,
}

impl Kind {
    pub(super) const ALL: [Kind; 4] = [
        Kind::Message,
        Kind::Reasoning,
        Kind::Command,
        Kind::FileChange,
    ];

    pub(super) fn named(name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Kind::Message => "agentMessage",
            Kind::Reasoning => "reasoning",
            Kind::Command => "commandExecution",
            Kind::FileChange => "fileChange",
        }
    }

    pub(super) fn delta_types(self) -> &'static [&'static str] {
        match self {
            Kind::Message => &["item/agentMessage/delta"],
            Kind::Reasoning => &[
                "item/reasoning/textDelta",
                "item/reasoning/summaryTextDelta",
            ],
            Kind::Command => &[COMMAND_DELTA],
            Kind::FileChange => &[FILE_CHANGE_DELTA],
        }
    }
}

/// What the columns say that a lifecycle's payloads are about.
pub(super) struct Expected<'a> {
    pub kind: Kind,
    /// The id as a JSON value.
    pub item_id: &'a Json,
    pub has_provider_column: bool,
}

impl Expected<'_> {
    /// The payload, if it is valid for an event of this type.
    pub(super) fn parse(&self, event_type: &str, data: &str) -> Option<Object> {
        let payload = Object::parse(data).ok()?;
        let has_provider = self.has_provider_column
            || required(&payload, "providerThreadId", |id| {
                is_string(id) || (event_type == TURN_COMPLETED && *id == Json::Null)
            });
        let has_shape = match event_type {
            ITEM_STARTED | ITEM_COMPLETED => required(&payload, "item", |item| {
                item.as_object().is_some_and(|item| self.is_item(item))
            }),
            TURN_COMPLETED => is_turn_completion(&payload),
            delta_type => is_delta(&payload, delta_type),
        };
        // Folding prints the payload anew, which must not change a number.
        let is_exact = expect_exact_numbers(data).is_ok();
        let item = payload.get("item").and_then(Json::as_object);
        let is_same_item = item.is_none_or(|item| {
            optional(item, "type", one_of(&[self.kind.name()]))
                && optional(item, "id", |id| id == self.item_id)
        });
        (has_provider && has_shape && is_same_item && is_exact).then_some(payload)
    }

    fn is_item(&self, item: &Object) -> bool {
        let has_status = || {
            required(
                item,
                "status",
                one_of(&["pending", "completed", "failed", "interrupted"]),
            ) && required(item, "approvalStatus", |status| {
                *status == Json::Null || one_of(&["waiting_for_approval", "denied"])(status)
            })
        };
        let has_fields = match self.kind {
            Kind::Message => required(item, "text", is_string),
            Kind::Reasoning => ["summary", "content"]
                .iter()
                .all(|name| required(item, name, all(is_string))),
            Kind::Command => {
                ["command", "cwd"]
                    .iter()
                    .all(|name| required(item, name, is_string))
                    && optional(item, "aggregatedOutput", is_string)
                    && ["exitCode", "durationMs"]
                        .iter()
                        .all(|name| optional(item, name, is_number))
                    && has_status()
            }
            Kind::FileChange => required(item, "changes", all(is_change)) && has_status(),
        };
        has_fields
            && ["type", "id"]
                .iter()
                .all(|name| required(item, name, is_string))
            && optional(item, "parentToolCallId", is_string)
    }
}

fn is_change(change: &Json) -> bool {
    change.as_object().is_some_and(|change| {
        required(change, "path", is_string)
            && required(change, "kind", one_of(&["add", "delete", "update"]))
            && ["movePath", "diff"]
                .iter()
                .all(|name| optional(change, name, is_string))
    })
}

fn is_delta(payload: &Object, delta_type: &str) -> bool {
    ["itemId", "delta"]
        .iter()
        .all(|name| required(payload, name, is_string))
        && optional(payload, "parentToolCallId", is_string)
        && (delta_type != COMMAND_DELTA
            || optional(payload, "reset", |reset| matches!(reset, Json::Bool(_))))
}

fn is_turn_completion(payload: &Object) -> bool {
    let is_error = |error: &Json| {
        error
            .as_object()
            .is_some_and(|error| required(error, "message", is_string))
    };
    required(
        payload,
        "status",
        one_of(&["completed", "failed", "interrupted"]),
    ) && optional(payload, "error", is_error)
        && optional(payload, "providerCheckpointId", is_string)
}

fn required(object: &Object, name: &str, is_valid: impl Fn(&Json) -> bool) -> bool {
    object.get(name).is_some_and(is_valid)
}

fn optional(object: &Object, name: &str, is_valid: impl Fn(&Json) -> bool) -> bool {
    object.get(name).is_none_or(is_valid)
}

fn is_string(value: &Json) -> bool {
    matches!(value, Json::String(_))
}

fn is_number(value: &Json) -> bool {
    matches!(value, Json::Number(_))
}

fn one_of(words: &[&str]) -> impl Fn(&Json) -> bool {
    |value| value.as_str().is_some_and(|word| words.contains(&word))
}

fn all(is_valid: fn(&Json) -> bool) -> impl Fn(&Json) -> bool {
    move |value| {
        value
            .as_array()
            .is_some_and(|elements| elements.iter().all(is_valid))
    }
}
