//! Runs crashgate beside its peers on generated data, checks that their outputs agree, and prints the ratios.
//!
//!     cargo bench                     # every part
//!     cargo bench -- queue ledger     # some parts
//!
//! It needs `node`, `sqlite3`, `strace`, GNU `time`, and a `python3` that can import `duckdb`, `lmdb` and `pyarrow`.
//! Work that is not said to be on tmpfs goes in `$TMPDIR`, which should be on the disk to be measured.

mod check;
mod events;
mod functions;
mod history;
mod interfaces;
mod ledger;
mod measure;
mod queue;
mod races;
mod replay;
mod rows;
mod scale;
mod shapes;
mod sources;
mod stores;
mod table;

use anyhow::{Context, Result, ensure};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Part = fn() -> Result<()>;

const PARTS: &[(&str, Part)] = &[
    ("replay", replay::run),
    ("check", check::per_state),
    ("interfaces", interfaces::run),
    ("functions", functions::run),
    ("recording", check::recording),
    ("shapes", shapes::run),
    ("scale", scale::run),
    ("size", scale::size),
    ("sources", sources::run),
    ("stores", stores::run),
    ("races", races::run),
    ("queue", queue::run),
    ("ledger", ledger::run),
    ("rows", rows::run),
    ("events", events::run),
];

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    if wanted == [check::WORKLOAD] {
        return check::workload();
    }
    let names: Vec<&str> = PARTS.iter().map(|(name, _)| *name).collect();
    ensure!(
        wanted.iter().all(|it| names.contains(&it.as_str())),
        "the parts are {}",
        names.join(", ")
    );
    table::heading();
    for &(name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            run().with_context(|| format!("in the part {name}"))?;
        }
    }
    Ok(())
}
