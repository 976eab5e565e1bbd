//! Whether a completion's lifecycle can be compacted, and what finding out costs.

use super::budget::{Advance, Limits};
use super::payload::well_formed;
use super::row::{
    AGENT_MESSAGE, COMMAND, COMMAND_DELTA, FILE_CHANGE, FILE_DELTA, ITEM_COMPLETED, ITEM_STARTED,
    KINDS, MANAGER_MESSAGE, OPERATION, Row, TURN_COMPLETED, TURN_REQUESTED, TURN_STARTED,
};
use super::thread::Thread;

const LOOKUP_ROWS_MAX: usize = 8;
/// Rows of the limit that support lookups leave unused.
const SUPPORT_RESERVE: usize = 2;

/// The reason for a skip.
type Skip = &'static str;

fn skip_if(condition: bool, reason: Skip) -> Result<(), Skip> {
    if condition { Err(reason) } else { Ok(()) }
}

/// The examination of one candidate, which charges its lookups and bytes to `advance`.
pub(super) struct Examination<'a> {
    pub thread: &'a Thread,
    pub candidate: &'a Row,
    pub limits: Limits,
    pub advance: &'a mut Advance,
}

impl<'a> Examination<'a> {
    /// The rows to fold into the candidate, in sequence order. With none, it is passed over uncounted.
    pub fn sources(mut self) -> Result<Vec<Row>, Skip> {
        let candidate = self.candidate;
        let (_, delta_types) = KINDS
            .iter()
            .find(|(kind, _)| candidate.has_kind(kind))
            .ok_or("unsupported-kind")?;
        skip_if(
            candidate.turn_id.is_none() || candidate.item_id.is_none(),
            "missing-scope",
        )?;
        if candidate.completed_item_history.is_some() {
            return Ok(Vec::new());
        }

        let peers = self.support(
            &[&[ITEM_STARTED, ITEM_COMPLETED], *delta_types].concat(),
            &candidate.item_id,
        )?;
        let turn_rows = self.support(&[TURN_STARTED, TURN_COMPLETED], &None)?;
        self.check_peers(&peers)?;
        let settling = self.settling_row(&turn_rows).ok_or("unsettled")?;
        let is_unpruned = delta_types
            .iter()
            .any(|delta_type| count(&peers, delta_type) > 1);
        skip_if(
            is_unpruned || count(&peers, FILE_DELTA) > 0,
            "unpruned-or-unsupported-deltas",
        )?;

        let sources: Vec<Row> = peers
            .iter()
            .filter(|peer| !peer.is(ITEM_COMPLETED))
            .copied()
            .cloned()
            .collect();
        if let Some(first) = sources.first() {
            self.check_boundaries(first.sequence)?;
            self.check_payloads(&peers, settling)?;
        }
        Ok(sources)
    }

    /// One lookup per type, until one overflows. The rows come back in sequence order.
    fn look_up(
        &mut self,
        types: &[&str],
        reserve: usize,
        wanted: impl Fn(&Row) -> bool,
    ) -> Option<Vec<&'a Row>> {
        let mut found = Vec::new();
        for event_type in types {
            let cap = self
                .limits
                .rows
                .saturating_sub(self.advance.scanned + reserve)
                .min(LOOKUP_ROWS_MAX);
            if cap == 0 {
                return None;
            }
            let rows: Vec<&Row> = self
                .thread
                .physical()
                .filter(|row| row.is(event_type) && wanted(row))
                .take(cap)
                .collect();
            self.advance.scanned += rows.len().max(1);
            if rows.len() == cap {
                return None;
            }
            found.extend(rows);
        }
        found.sort_by_key(|row| row.sequence);
        Some(found)
    }

    fn charge(&mut self, rows: &[&Row], reason: Skip) -> Result<(), Skip> {
        let processed =
            self.advance.processed_bytes + rows.iter().map(|row| row.data.len()).sum::<usize>();
        skip_if(processed > self.limits.bytes.get(), reason)?;
        self.advance.processed_bytes = processed;
        Ok(())
    }

    fn support(&mut self, types: &[&str], item_id: &Option<String>) -> Result<Vec<&'a Row>, Skip> {
        let turn_id = &self.candidate.turn_id;
        self.look_up(types, SUPPORT_RESERVE, |row| {
            row.turn_id == *turn_id && row.item_id == *item_id
        })
        .ok_or("support-budget")
    }

    fn check_peers(&self, peers: &[&Row]) -> Result<(), Skip> {
        let candidate = self.candidate;
        let any = |is_wrong: &dyn Fn(&Row) -> bool| peers.iter().any(|peer| is_wrong(peer));
        let has_other_parent =
            any(&|peer| peer.parent_tool_call_id != candidate.parent_tool_call_id);
        let has_other_kind = any(&|peer| {
            (peer.is(ITEM_STARTED) || peer.is(ITEM_COMPLETED))
                && peer.item_kind != candidate.item_kind
        });
        skip_if(has_other_parent || has_other_kind, "incompatible-lifecycle")?;
        skip_if(count(peers, ITEM_COMPLETED) > 1, "ambiguous-completion")?;
        skip_if(count(peers, ITEM_STARTED) > 1, "ambiguous-start")?;
        skip_if(
            any(&|peer| peer.sequence > candidate.sequence),
            "late-item-event",
        )?;
        let has_other_environment = any(&|peer| peer.environment_id != candidate.environment_id);
        let has_other_provider =
            any(&|peer| peer.provider_thread_id != candidate.provider_thread_id);
        skip_if(
            has_other_environment || has_other_provider,
            "incompatible-envelope",
        )
    }

    fn settling_row(&self, turn_rows: &[&'a Row]) -> Option<&'a Row> {
        let candidate = self.candidate;
        let later: Vec<&Row> = turn_rows
            .iter()
            .filter(|row| {
                row.sequence > candidate.sequence
                    && row.provider_thread_id == candidate.provider_thread_id
            })
            .filter(|row| {
                row.parent_tool_call_id.is_none()
                    || row.parent_tool_call_id == candidate.parent_tool_call_id
            })
            .copied()
            .collect();
        if count(&later, TURN_STARTED) > 0 {
            None
        } else {
            later.first().copied()
        }
    }

    fn check_boundaries(&mut self, first: i64) -> Result<(), Skip> {
        let last = self.candidate.sequence;
        let mut types = vec![TURN_REQUESTED, OPERATION];
        if self.candidate.has_kind(AGENT_MESSAGE) {
            types.extend([ITEM_COMPLETED, MANAGER_MESSAGE]);
        }
        let found = self.look_up(&types, 0, |row| first < row.sequence && row.sequence < last);
        let (controls, outputs): (Vec<&Row>, Vec<&Row>) = found
            .ok_or("boundary-budget")?
            .into_iter()
            .partition(|row| row.is(TURN_REQUESTED) || row.is(OPERATION));

        let spans_output = outputs
            .iter()
            .any(|row| row.is(MANAGER_MESSAGE) || row.has_kind(AGENT_MESSAGE));
        skip_if(spans_output, "output-order-boundary")?;
        self.charge(&controls, "boundary-payload-budget")?;
        let is_boundary = |row: &&Row| {
            row.payload().is_none_or(|payload| {
                payload.has_one_of("initiator", &["user"])
                    || (payload.has_one_of("operation", &["context_clear"])
                        && payload.has_one_of("status", &["completed"]))
            })
        };
        skip_if(controls.iter().any(is_boundary), "edit-or-context-boundary")
    }

    fn check_payloads(&mut self, peers: &[&Row], settling: &Row) -> Result<(), Skip> {
        let candidate = self.candidate;
        let rows = [peers, &[settling]].concat();
        self.charge(&rows, "payload-budget")?;
        skip_if(
            rows.iter().any(|row| well_formed(row, candidate).is_none()),
            "malformed-payload",
        )?;

        // From here on, every payload has its required members.
        let item = candidate
            .payload()
            .and_then(|payload| payload.object("item").cloned())
            .unwrap_or_default();
        let has_status = candidate.has_kind(COMMAND) || candidate.has_kind(FILE_CHANGE);
        skip_if(
            has_status && item.has_one_of("status", &["pending"]),
            "completion-status",
        )?;
        if let Some(delta) = peers
            .iter()
            .find(|peer| peer.is(COMMAND_DELTA))
            .and_then(|peer| peer.payload())
        {
            let output = item
                .text("aggregatedOutput")
                .filter(|output| !output.is_empty())
                .ok_or("empty-output")?;
            let is_contained = delta
                .text("delta")
                .is_some_and(|text| output.contains(text));
            skip_if(
                count(peers, ITEM_STARTED) == 0 && !is_contained,
                "missing-start-uncontained-text",
            )?;
        }
        Ok(())
    }
}

fn count(rows: &[&Row], event_type: &str) -> usize {
    rows.iter().filter(|row| row.is(event_type)).count()
}
