//! `crashgate soak`

use std::path::PathBuf;

use anyhow::Context;
use crashgate_gate::SoakRun;
use crashgate_gate::report::prepare_folder;

use super::destination::{OUT_DEFAULT, cannot_write_to};
use super::output::Output;
use super::progress::Progress;
use super::verify::one_of;
use super::{Exit, gate_host, interruption};
use crate::subjects::matrix;

/// The last two are bugs of the disk, which do not reach into SQLite.
const PLANTS: [&str; 3] = [SoakRun::DROP_LAST_ROW, "rewrite-in-place", "no-lock"];

#[derive(clap::Args)]
#[command(after_help = "\
The stores lie in $TMPDIR. Only processes that this command starts are killed.

Examples:
  crashgate soak --kills 10000
  crashgate soak --layout queue --plant rewrite-in-place")]
pub(super) struct Args {
    /// How many processes to kill at work, shared evenly among the layouts
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    kills: u64,
    /// Only these layouts
    #[arg(long, value_name = "L,…", value_delimiter = ',', value_parser = one_of::<String>(matrix().layouts()))]
    layout: Vec<String>,
    /// Decides the random choices, but not how the processes interleave
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Switch one bug on, so that the run must fail
    #[arg(long, value_name = "BUG", value_parser = PLANTS)]
    plant: Option<String>,
    /// The folder for soak.json, and for a copy of any store that fails
    #[arg(long, value_name = "DIR", default_value = OUT_DEFAULT)]
    out: PathBuf,
}

pub(super) fn run(
    Args {
        kills,
        layout,
        seed,
        plant,
        out,
    }: Args,
    output: Output,
) -> anyhow::Result<Exit> {
    let cannot_write = || cannot_write_to(&out);
    prepare_folder(&out).with_context(cannot_write)?;
    let soak = SoakRun {
        layouts: if layout.is_empty() {
            matrix().layouts().map(String::from).collect()
        } else {
            layout
        },
        kills,
        seed,
        plant,
        failures_dir: out.clone(),
    };
    let host = gate_host(interruption()?);
    let progress = Progress::new("kills", kills, output);
    let evidence = matrix().soak(&soak, &host, &|| progress.add(1));
    drop(progress);
    let file = evidence.write(&out).with_context(cannot_write)?;
    output.result(
        &evidence,
        format_args!("{evidence}Evidence: {}", file.display()),
    )?;
    Ok(evidence.verdict.into())
}
