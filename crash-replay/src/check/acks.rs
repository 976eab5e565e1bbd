//! Turns what a program printed into the marks that the search goes by: acknowledgements, and the start of each commit.

use std::collections::BTreeSet;

use regex::bytes::Regex;

use super::builder::Check;
use super::clean_run::without_sqlite_index;
use crate::{Mark, NoVerdict, Op, OpKind, Trace};

/// The group of `--ack` that names what a line promises.
const ITEM_GROUP: &str = "item";
/// What to do about acknowledgements that cannot be matched to commits.
pub(super) const NAME_THE_ITEMS: &str = "say what each line promises, as in --ack '^saved (?<item>\\S+)', \
    and the read must show that word from then on; or judge the lines yourself with --assert";

/// Keeps of a recording what can bear on a verdict. Each mark multiplies the states, so output stays only as far as
/// an oracle looks at it.
pub(super) struct MarkFilter {
    keeps_output: bool,
    ack: Option<Regex>,
}

/// One promise in the output of a program.
pub(super) struct Acknowledgement {
    /// The index of the operation that printed it.
    pub op: usize,
    /// Its whole line.
    pub line: Vec<u8>,
    pub item: Option<String>,
}

impl MarkFilter {
    pub fn new(check: &Check) -> Result<Self, NoVerdict> {
        Self::of(check.ack.as_deref(), check.spec.assert.is_some())
    }

    pub fn of(ack: Option<&str>, keeps_output: bool) -> Result<Self, NoVerdict> {
        let refuse = |cause| NoVerdict::Unjudgeable(format!("bad --ack pattern: {cause}"));
        let ack = ack.map(Regex::new).transpose();
        Ok(Self {
            keeps_output,
            ack: ack.map_err(refuse)?,
        })
    }

    pub fn keeps_output(&self) -> bool {
        self.keeps_output
    }

    /// Whether each acknowledgement names what it promises.
    pub fn names_items(&self) -> bool {
        let mut groups = self.ack.iter().flat_map(Regex::capture_names);
        groups.any(|name| name == Some(ITEM_GROUP))
    }

    pub fn apply(&self, recorded: &Trace) -> Trace {
        let ops = without_sqlite_index(recorded);
        let acknowledgements = self.acknowledgements(&ops);
        // Items promise nothing of one another, so their commits need bounds only if one can return to an earlier form.
        let items: BTreeSet<_> = acknowledgements.iter().map(|it| &it.item).collect();
        let has_updates = items.len() < acknowledgements.len();
        let counts_commits = self.ack.is_some() && (has_updates || !self.names_items());
        let mut acknowledgements = acknowledgements.into_iter().peekable();
        let mut trace = Trace::new(recorded.start.clone());
        let mut acknowledged = 0;
        let mut begun = 0;
        for (index, op) in ops.into_iter().enumerate() {
            let marked = |mark| Op {
                caller: op.caller.clone(),
                ..Op::new(op.time, OpKind::Mark(mark))
            };
            // A state that reads as the next commit is a lost one if it can come about before this mark.
            if counts_commits && op.kind.is_change() && begun <= acknowledged {
                begun = acknowledged + 1;
                trace.ops.push(marked(Mark::Committing(begun)));
            }
            if self.keeps_output || !matches!(op.kind, OpKind::Mark(Mark::Output(_))) {
                trace.ops.push(op.clone());
            }
            while let Some(next) = acknowledgements.next_if(|it| it.op == index) {
                acknowledged += 1;
                let mark = next
                    .item
                    .map_or(Mark::Acknowledged(acknowledged), Mark::Item);
                trace.ops.push(marked(mark));
            }
        }
        trace
    }

    /// The acknowledgements that these operations print. A line may arrive in pieces, and counts from the piece that
    /// completes its promise: its reader need not wait for the newline.
    pub fn acknowledgements(&self, ops: &[Op]) -> Vec<Acknowledgement> {
        let Some(pattern) = &self.ack else {
            return Vec::new();
        };
        let mut stdout = Vec::new();
        // For each piece, the length of the output after it, and its operation.
        let mut pieces = Vec::new();
        for (index, op) in ops.iter().enumerate() {
            if let OpKind::Mark(Mark::Output(text)) = &op.kind {
                stdout.extend_from_slice(text);
                pieces.push((stdout.len(), index));
            }
        }
        let piece_reaching = |length: usize| pieces.partition_point(|(end, _)| *end < length);

        let names_items = self.names_items();
        let mut found = Vec::new();
        let mut start = 0;
        for whole_line in stdout.split_inclusive(|&byte| byte == b'\n') {
            let line = whole_line.strip_suffix(b"\n").unwrap_or(whole_line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let mut add = |piece: usize, item| {
                let op = pieces[piece].1;
                let line = line.to_vec();
                found.push(Acknowledgement { op, line, item });
            };
            if names_items {
                for captures in pattern.captures_iter(line) {
                    let item = captures.name(ITEM_GROUP);
                    let text = item.map_or(&b""[..], |it| it.as_bytes());
                    let end = captures.get_match().end().max(1);
                    let name = String::from_utf8_lossy(text).into_owned();
                    add(piece_reaching(start + end), Some(name));
                }
            } else {
                let matches_by = |piece: &usize| {
                    let printed = pieces[*piece].0 - start;
                    pattern.is_match(&line[..printed.min(line.len())])
                };
                let mut of_line =
                    piece_reaching(start + 1)..=piece_reaching(start + whole_line.len());
                if let Some(piece) = of_line.find(matches_by) {
                    add(piece, None);
                }
            }
            start += whole_line.len();
        }
        found
    }
}
