//! Cases made from a user's own database, which is only ever read.

use std::fs;
use std::path::Path;

use crashgate_gate::Case;

use super::op::Op;
use super::process::run_sql;
use super::{DATABASE, EventsSubject};
use crate::events::Events;
use crate::{Error, Result};

/// Each crash state is settled and read whole, which takes too long beyond this.
const CRASHED_BYTES_MAX: usize = 1 << 20;
const EXCERPT: &str = "
    DELETE FROM events WHERE id NOT IN (SELECT id FROM events ORDER BY thread_id, sequence LIMIT 1000);
    VACUUM";

/// The case's own operations are the ones that get crashed. Every trial then settles the rest.
pub(super) fn of(path: &Path) -> Result<Case<EventsSubject>> {
    let case = case_from(|copy| Events::at(path).copy_to(copy))?;
    if case.layout.probed.is_none() {
        Err(Error::refused(path, "it holds no events"))
    } else {
        Ok(case)
    }
}

pub(super) fn excerpt(whole: &Case<EventsSubject>) -> Result<Option<Case<EventsSubject>>> {
    let database = &whole.files[DATABASE];
    let make = |copy: &Path| {
        fs::write(copy, &database[..]).map_err(Error::io("write", copy))?;
        run_sql(copy, EXCERPT)
    };
    (database.len() > CRASHED_BYTES_MAX)
        .then(|| case_from(make))
        .transpose()
}

fn case_from(make: impl FnOnce(&Path) -> Result<()>) -> Result<Case<EventsSubject>> {
    let folder = tempfile::tempdir().map_err(Error::io("write in", &std::env::temp_dir()))?;
    let copy = folder.path().join(DATABASE);
    make(&copy)?;
    let probed = end_of_a_thread(&copy)?;
    let bytes = fs::read(&copy).map_err(Error::io("read", &copy))?;
    // Two, since the first may only end the cycle that the original was in.
    let ops = vec![Op::Migrate, Op::sweep(Some(1)), Op::sweep(Some(1))];
    Ok(Case::new(
        EventsSubject {
            probed,
            ..EventsSubject::default()
        },
        [(DATABASE.into(), bytes)].into(),
        ops,
    ))
}

fn end_of_a_thread(database: &Path) -> Result<Option<(String, i64)>> {
    let mut events = Events::at(database);
    let Some(thread) = events.threads()?.into_iter().next() else {
        return Ok(None);
    };
    Ok(events
        .timeline(&thread)?
        .pop()
        .map(|last| (thread, last.sequence)))
}
