//! A row of the `events` table, and the names of its types and kinds.

use crate::json::{FOLDED_DEPTH_MAX, Object, Value};
use crate::lines;

pub(super) const ITEM_STARTED: &str = "item/started";
pub(super) const ITEM_COMPLETED: &str = "item/completed";
pub(super) const TURN_REQUESTED: &str = "client/turn/requested";
pub(super) const TURN_STARTED: &str = "turn/started";
pub(super) const TURN_COMPLETED: &str = "turn/completed";
pub(super) const OPERATION: &str = "system/operation";
pub(super) const MANAGER_MESSAGE: &str = "system/manager/user_message";
pub(super) const COMMAND_DELTA: &str = "item/commandExecution/outputDelta";
pub(super) const FILE_DELTA: &str = "item/fileChange/outputDelta";

pub(super) const AGENT_MESSAGE: &str = "agentMessage";
pub(super) const REASONING: &str = "reasoning";
pub(super) const COMMAND: &str = "commandExecution";
pub(super) const FILE_CHANGE: &str = "fileChange";

/// The kinds of item that can be compacted, each with its delta types.
pub(super) const KINDS: [(&str, &[&str]); 4] = [
    (AGENT_MESSAGE, &["item/agentMessage/delta"]),
    (
        REASONING,
        &[
            "item/reasoning/textDelta",
            "item/reasoning/summaryTextDelta",
        ],
    ),
    (COMMAND, &[COMMAND_DELTA]),
    (FILE_CHANGE, &[FILE_DELTA]),
];

/// The columns of the `events` table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// Unique over all threads.
    pub id: String,
    /// The thread that it belongs to.
    pub thread_id: String,
    /// Where it ran.
    pub environment_id: Option<String>,
    /// `turn` with a turn id, or `thread` without one.
    pub scope_kind: String,
    /// The turn that it belongs to.
    pub turn_id: Option<String>,
    /// The provider's name for the thread.
    pub provider_thread_id: Option<String>,
    /// Its place in the thread.
    pub sequence: i64,
    /// The `type` column.
    pub event_type: String,
    /// Set on starts, deltas and completions.
    pub item_id: Option<String>,
    /// Set on starts and completions.
    pub item_kind: Option<String>,
    /// Set for nested work.
    pub parent_tool_call_id: Option<String>,
    /// The payload, as given.
    pub data: String,
    /// The metadata of a compacted lifecycle.
    pub completed_item_history: Option<String>,
    /// Milliseconds since 1970.
    pub created_at: i64,
}

impl Row {
    /// Whether the rows are equal, with `data` compared as JSON and ignoring member order.
    ///
    /// Metadata is compared as text, and so is `data` that is not JSON.
    pub fn matches(&self, other: &Self) -> bool {
        let parsed = |row: &Self| Value::parse(&row.data, FOLDED_DEPTH_MAX);
        let same_data =
            self.data == other.data || parsed(self).is_some_and(|data| Some(data) == parsed(other));
        same_data
            && *self
                == Self {
                    data: self.data.clone(),
                    ..other.clone()
                }
    }

    pub(super) fn is(&self, event_type: &str) -> bool {
        self.event_type == event_type
    }

    pub(super) fn has_kind(&self, kind: &str) -> bool {
        self.item_kind.as_deref() == Some(kind)
    }

    /// `None` unless `data` is a JSON object.
    pub(super) fn payload(&self) -> Option<Object> {
        lines::object(self.data.as_bytes())
    }
}
