//! One advance over a thread: its candidates, its budgets, and the rewrite of those that may fold.

use serde::Serialize;

use super::connection::Tx;
use super::eligibility::{self, Halt};
use super::failure::Attempt;
use super::lookups::{Budget, Lookups, Work};

const CANDIDATES_MAX: u64 = 8;
const ROWS_PER_CANDIDATE: u64 = 64;

/// Where one transaction of a sweep got to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Advance {
    /// The thread that it worked on.
    pub thread: String,
    /// The original sequence of the last completion that it took up.
    pub next_sequence: i64,
    /// Whether it saw that no completion is left.
    pub complete: bool,
}

impl Tx<'_> {
    /// Takes up the first completions in `(after, through]`.
    pub(super) fn advance(
        &self,
        thread: &str,
        after: i64,
        through: i64,
        budget: Budget,
    ) -> Attempt<(Advance, Work)> {
        let mut lookups = Lookups {
            tx: self,
            thread,
            budget,
            work: Work::default(),
        };
        let page_size = (budget.row_limit / ROWS_PER_CANDIDATE).clamp(1, CANDIDATES_MAX);
        let candidates = lookups.completions(after, through, page_size)?;
        let mut next_sequence = after;
        let mut complete = lookups.work.scanned < page_size;
        for candidate in &candidates {
            if lookups.work.processed_bytes >= budget.byte_budget {
                complete = false;
                break;
            }
            next_sequence = candidate.sequence;
            match eligibility::plan_fold(&mut lookups, candidate) {
                Ok(fold) => lookups.apply(&fold)?,
                Err(Halt::NothingToFold) => {}
                Err(Halt::Skip(reason)) => {
                    let kind = candidate.item_kind.as_deref().unwrap_or("unknown");
                    let counted_as = format!("{kind}:{}", reason.name());
                    *lookups.work.skipped.entry(counted_as).or_default() += 1;
                }
                Err(Halt::Failure(failure)) => return Err(failure),
            }
        }
        Ok((
            Advance {
                thread: thread.into(),
                next_sequence,
                complete,
            },
            lookups.work,
        ))
    }
}
