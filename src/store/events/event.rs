//! An event, the row that stores it, and the event types that folding cares about.

use serde::Serialize;

pub(super) const ITEM_STARTED: &str = "item/started";
pub(super) const ITEM_COMPLETED: &str = "item/completed";
pub(super) const TURN_STARTED: &str = "turn/started";
pub(super) const TURN_COMPLETED: &str = "turn/completed";
pub(super) const TURN_REQUESTED: &str = "client/turn/requested";
pub(super) const MANAGER_MESSAGE: &str = "system/manager/user_message";

/// An event. It serializes with the table's column names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Unique among the table's rows, and within a timeline.
    pub id: String,
    /// The thread that it belongs to.
    pub thread_id: String,
    /// Where it ran.
    pub environment_id: Option<String>,
    /// `turn` if it has a turn id, or else `thread`.
    pub scope_kind: String,
    /// The turn that it belongs to.
    pub turn_id: Option<String>,
    /// The provider's name for the thread.
    pub provider_thread_id: Option<String>,
    /// Its place in the thread. Gaps are normal.
    pub sequence: i64,
    /// Such as `item/completed`.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The item that it starts, continues or completes.
    pub item_id: Option<String>,
    /// Such as `agentMessage`, on starts and completions.
    pub item_kind: Option<String>,
    /// Set for nested work.
    pub parent_tool_call_id: Option<String>,
    /// The payload, as JSON text.
    pub data: String,
    /// Milliseconds since 1970.
    pub created_at: i64,
}

/// A physical row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoredEvent {
    /// The row as stored. A completion that others were folded into has the first one's sequence.
    #[serde(flatten)]
    pub event: Event,
    /// The metadata that holds the folded events.
    pub completed_item_history: Option<String>,
}
