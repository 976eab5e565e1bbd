//! Our four layouts as the gate sees them: one row of its matrix each.
//!
//! They use the gate's public API and nothing more. To add a layout, implement `Layout` and `Workload`
//! for it in a folder here, and give it a line in [`matrix`].

mod bugs;
mod closures;
mod defects;
mod events;
mod fixed;
mod json;
mod leases;
mod ledger;
mod overtaking;
mod own_rules;
mod queue;
mod rows;
mod surroundings;
mod tuning;
mod typed;
mod values;

use std::path::Path;
use std::sync::LazyLock;

use crash_replay::{Content, Image};
use crashgate_gate::report::Project;
use crashgate_gate::{Files, Matrix, Record, Refusal, Row, Soak, SoakWrite};
use crashgate_gate::{RawInputs, Rehearsal};
use crashgate_model::Format;

pub use self::json::fuzz_json;

use crate::store::jsonl::refuse_other_formats;
use crate::{Batch, Error};

/// The commit that this binary was built from. The build script sets it for release builds.
const COMMIT: &str = match option_env!("CRASHGATE_COMMIT") {
    Some(commit) => commit,
    None => "unknown",
};

const NOT_CHECKED: [&str; 15] = [
    "Stores larger than the bounds of the closed searches, which only samples reach. A closed search runs the store on one thread. It goes on from one way of tearing a line, and not from all of them.",
    "In a closed search, two open handles, and a handle that stays open across more than one operation of another process. Random sequences sample both. They leave out a power cut if the unsynced work before it can end in over 1,000 ways.",
    "What follows a failed sync whose write nobody can undo, because its writer was killed first or is another program. This is a known weakness. The next process builds on that record, which was never acknowledged. A later power cut can then take it from a queue that was compacted since, or from a journal whose row was committed.",
    "Whether maintenance makes the undoing of a failed write durable. After a power cut, the failed record may be back, whole or torn.",
    "The loss of the folder that holds a queue or a ledger, if another program has just made and filled it, and has not synced the folder above. The checks take that folder to be durable.",
    "Most crashes and faults in inputs of real size. One input of a few megabytes meets a small sample of them. Other checks reach the code for large inputs by making the store's buffers small, which misses code behind any other threshold. No file is over 4 GiB, and no sync fails in a SQLite log of over 4 MiB.",
    "Values beyond those that the cases draw, such as keys of more than nine members.",
    "Failures other than the injected I/O errors, such as a reader that may not write to the store's folder. The events layout meets only ENOSPC, EIO and EMFILE.",
    "Much of the command line. Each layout's commands run with only one or two sets of arguments. The checks ignore what they print on standard error, such as the cursor of a timeline page, and most of their JSON output. They never try a database whose name does not end in .db, or an events command that meets a held lock.",
    "Lock files and temporary files that are torn. They are tried absent, empty and whole.",
    "Races with more switches between processes than the bound of their check, and a crash or a fault inside a race. A lock file that expires between the last look at it and the very next call is tried only in fixed cases of the queue and the ledger.",
    "Another program that uses the database through its own copy of SQLite, and so relies on the locks that we hold on its file.",
    "Two different faults in one operation, and batches over 2 GiB. A store with record rules of your own meets no crashes, faults or races.",
    "Code of the store that runs only under conditions which no check brings about. Bugs that were aimed at such code were mostly missed at first; see the blind trial in docs/verify.md.",
    "Inputs beyond those that fuzzing reached. The fuzz column below counts inputs that the seed chose. Coverage-guided fuzzing is a separate job.",
];

/// The gate over the four layouts, as `crashgate verify` runs it.
pub fn matrix() -> &'static Matrix {
    static MATRIX: LazyLock<Matrix> = LazyLock::new(|| {
        Matrix::new(project)
            .with(full_row::<queue::QueueSubject>())
            .with(full_row::<ledger::LedgerSubject>())
            .with(full_row::<rows::RowsSubject>())
            .with(full_row::<events::EventsSubject>())
    });
    &MATRIX
}

fn full_row<L: RawInputs + Rehearsal + Soak>() -> Row<L> {
    Row::default()
        .with_raw_inputs()
        .with_rehearsal()
        .with_soak()
}

fn project() -> Project {
    Project {
        version: env!("CARGO_PKG_VERSION").into(),
        commit: COMMIT.into(),
        libraries: vec![format!("SQLite {}", crate::events::sqlite_version())],
        not_checked: NOT_CHECKED.map(String::from).into(),
        defects: defects::all(),
    }
}

/// What the model expects of a store that is given these bytes as JSON Lines.
fn refusal_of(bytes: &[u8]) -> Refusal {
    match Format::of(bytes) {
        Format::JsonLines => Refusal::Forbidden,
        Format::Unclear => Refusal::Allowed,
        Format::Other => Refusal::Required,
    }
}

/// A soak's records as one batch.
fn batch_of(records: &[Record]) -> Content {
    jsonl(records.iter().map(|record| &record.sent))
        .into_bytes()
        .into()
}

/// Every line that a soak's `writes` gave the store.
fn lines_sent<L: Soak>(writes: &[SoakWrite]) -> Vec<String> {
    let records = writes.iter().flat_map(|&write| L::records(write));
    records.map(|record| record.sent).collect()
}

/// Each record on a line of its own.
fn jsonl(records: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    records
        .into_iter()
        .map(|record| format!("{}\n", record.as_ref()))
        .collect()
}

/// A batch for the store, in which an invalid line refuses nothing.
fn batch(bytes: &Content) -> crate::Result<Batch> {
    Ok(Batch::read("the batch", &bytes[..])?.skip_invalid(true))
}

/// The same batch as lines for a model, without their endings.
fn batch_lines(bytes: &Content) -> Vec<&[u8]> {
    let lines = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .split(|&byte| byte == b'\n');
    lines
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .filter(|line| !line.is_empty())
        .collect()
}

/// A copy of the files below a user's folder that `wanted` accepts. There must be one.
fn copy_of_folder(dir: &Path, wanted: impl Fn(&str) -> bool) -> crate::Result<Files> {
    let image = Image::load(dir).map_err(Error::io("read", dir))?;
    let paths = image
        .walk()
        .into_iter()
        .filter_map(|(path, _)| path.to_str().filter(|path| wanted(path)).map(String::from));
    // Read by name, so that a symbolic link gives its target's bytes.
    let read = |path: String| {
        std::fs::read(dir.join(&path))
            .map_err(Error::io("read", &dir.join(&path)))
            .map(|bytes| (path, bytes))
    };
    let files = paths.map(read).collect::<crate::Result<Files>>()?;
    files
        .iter()
        .filter(|(path, _)| !path.ends_with(".json"))
        .try_for_each(|(path, bytes)| refuse_other_formats(dir.join(path).display(), bytes))?;
    if files.is_empty() {
        Err(Error::refused(dir, "it holds no file of this layout"))
    } else {
        Ok(files)
    }
}
