//! `crashgate kernel`

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use crash_replay::Model;
use crash_replay::conformance::FILE_SYSTEMS;
use crashgate_gate::KernelRun;
use crashgate_gate::report::prepare_folder;

use super::destination::{OUT_DEFAULT, cannot_write_to};
use super::output::Output;
use super::progress::Progress;
use super::verify::one_of;
use super::{Exit, gate_host, interruption};
use crate::subjects::matrix;

const OUTSIDE_FILE: &str = "kernel-outside.json";
const CUTS_MAX: u64 = 1_000_000;

#[derive(clap::Args)]
#[command(after_help = "\
Needs root, loop devices, and mkfs for each file system. Only disk images that this command makes are mounted.

Examples:
  sudo crashgate kernel
  sudo crashgate kernel --fs xfs --cuts 100")]
pub(super) struct Args {
    /// At least this many cuts, shared evenly among the file systems
    #[arg(long, value_name = "N", default_value_t = 2400, value_parser = clap::value_parser!(u64).range(1..=CUTS_MAX))]
    cuts: u64,
    /// Only these file systems
    #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = one_of::<Model>(FILE_SYSTEMS.map(Model::name)))]
    fs: Vec<Model>,
    /// Decides the workloads, the cuts and the background work
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The folder for kernel.json, and for any states outside their model
    #[arg(long, value_name = "DIR", default_value = OUT_DEFAULT)]
    out: PathBuf,
}

pub(super) fn run(
    Args {
        cuts,
        fs: chosen,
        seed,
        out,
    }: Args,
    output: Output,
) -> anyhow::Result<Exit> {
    let cannot_write = || cannot_write_to(&out);
    prepare_folder(&out).with_context(cannot_write)?;
    let run = KernelRun {
        file_systems: FILE_SYSTEMS
            .into_iter()
            .filter(|it| chosen.is_empty() || chosen.contains(it))
            .collect(),
        cuts: cuts as usize,
        seed,
    };
    let host = gate_host(interruption()?);
    let progress = Progress::new("cuts", run.planned_cuts() as u64, output);
    let (evidence, outside) = matrix().kernel(&run, &host, |cuts| progress.add(cuts as u64));
    drop(progress);

    let mut text = format!(
        "{evidence}Evidence: {}",
        evidence.write(&out).with_context(cannot_write)?.display()
    );
    if !outside.is_empty() {
        let file = out.join(OUTSIDE_FILE);
        fs::write(&file, serde_json::to_vec_pretty(&outside)?).with_context(cannot_write)?;
        text += &format!(
            "\nStates outside their model, with their traces: {}",
            file.display()
        );
    }
    output.result(&evidence, text)?;
    Ok(evidence.verdict.into())
}
