//! `crashgate soak`

use std::path::PathBuf;

use anyhow::Context;

use super::output::Output;
use super::progress::Progress;
use super::verify::{OUT_DEFAULT, one_of, prepare_folder};
use super::{Exit, interruption};
use crate::verify::soak::{PLANTS, Soak, layout_names};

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
    #[arg(long, value_name = "L,…", value_delimiter = ',', value_parser = one_of::<String>(layout_names()))]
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
    let cannot_write = || format!("cannot write to {}", out.display());
    prepare_folder(&out)?;
    let soak = Soak {
        binary: std::env::current_exe().context("cannot find this program's file")?,
        layouts: if layout.is_empty() {
            layout_names().map(String::from).collect()
        } else {
            layout
        },
        kills,
        seed,
        plant,
        failures_dir: out.clone(),
        interrupted: interruption()?,
    };
    let progress = Progress::new("kills", kills, output);
    let evidence = soak.run(&|| progress.add(1));
    drop(progress);
    let file = evidence.write(&out).with_context(cannot_write)?;
    output.result(
        &evidence,
        format_args!("{evidence}Evidence: {}", file.display()),
    )?;
    Ok(evidence.verdict.into())
}
