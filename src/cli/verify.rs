//! `crashgate verify`

use anyhow::bail;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use crash_replay::Model;
use crashgate_gate::report::{Profile, Selection, Shard, Source, Suite};
use itertools::Itertools;

use super::destination::Destination;
use super::output::Output;
use super::progress::Progress;
use super::{Exit, gate_host, interruption};
use crate::subjects::matrix;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  crashgate verify
  crashgate verify --plant no-dir-sync
  crashgate verify --from queue=queue.jsonl")]
pub(super) struct Args {
    /// How much to do: about 30 seconds, 5 minutes or an hour on two cores
    #[arg(long, default_value = "quick", value_parser = one_of::<Profile>(["quick", "ci", "nightly"]))]
    profile: Profile,
    /// Only these suites
    #[arg(long, value_name = "S,…", value_delimiter = ',', value_parser = one_of::<Suite>(["model", "fuzz", "faults", "crash", "locks"]))]
    suite: Vec<Suite>,
    /// Only these layouts
    #[arg(long, value_name = "L,…", value_delimiter = ',', value_parser = one_of::<String>(matrix().layouts()))]
    layout: Vec<String>,
    /// Only these file system models
    #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = one_of::<Model>(Model::ALL.map(Model::name)))]
    fs: Vec<Model>,
    /// Instead of the usual checks, rehearse maintenance on a copy of your own store
    #[arg(long, value_name = "LAYOUT=PATH", value_parser = parse_source)]
    from: Vec<Source>,
    /// The key of the queue that --from names
    #[arg(
        long,
        value_name = "MEMBER,…",
        value_delimiter = ',',
        requires = "from"
    )]
    key: Vec<String>,
    /// Switch one bug on, so that the run must fail; --list names them
    #[arg(long, value_name = "BUG")]
    plant: Option<String>,
    /// Decides every random choice [default: 1, and for nightly today's date]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<std::num::NonZero<usize>>,
    /// Do only the K-th of N parts; `crashgate report merge` joins them
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    destination: Destination,
    /// List the checks and the bugs that can be planted, and run nothing
    #[arg(long)]
    list: bool,
}

/// Where a report goes.
pub(super) fn one_of<T>(
    names: impl IntoIterator<Item = &'static str>,
) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

fn parse_source(text: &str) -> Result<Source, String> {
    match text.split_once('=') {
        Some((layout, path)) if matrix().layouts().any(|name| name == layout) => Ok(Source {
            layout: layout.into(),
            path: path.into(),
        }),
        _ => Err(format!(
            "expected LAYOUT=PATH, where LAYOUT is one of {}",
            matrix().layouts().format(", ")
        )),
    }
}

impl Args {
    fn selection(&self) -> Selection {
        let seed = self.seed.unwrap_or_else(|| default_seed(self.profile));
        let mut selection = matrix().everything(self.profile, seed);
        if !self.suite.is_empty() {
            selection.suites.retain(|suite| self.suite.contains(suite));
        }
        if !self.layout.is_empty() {
            selection.layouts.retain(|name| self.layout.contains(name));
        }
        if !self.from.is_empty() {
            let is_given = |name: &String| self.from.iter().any(|source| source.layout == *name);
            selection.layouts.retain(is_given);
        }
        if !self.fs.is_empty() {
            selection.fs = self.fs.iter().copied().collect();
        }
        selection.from = self.from.clone();
        selection.key = self.key.clone();
        selection.plant = self.plant.clone();
        selection
    }
}

/// Each night tries new cases. The other profiles repeat, so that a failure is the change's own.
fn default_seed(profile: Profile) -> u64 {
    if profile != Profile::Nightly {
        return 1;
    }
    let today = jiff::Timestamp::now().strftime("%Y%m%d").to_string();
    today.parse().unwrap_or(1)
}

pub(super) fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let selection = args.selection();
    if let Some(name) = &selection.plant
        && !matrix().has_bug(&selection, name)
    {
        bail!("no planted bug is named {name}; `crashgate verify --list` names them");
    }
    if args.list {
        let listing = matrix()
            .list(&selection)
            .map_err(anyhow::Error::from_boxed)?;
        output.result(&listing, &listing)?;
        return Ok(Exit::Holds);
    }
    let run = matrix()
        .plan(&selection, args.shard)
        .map_err(anyhow::Error::from_boxed)?;
    let _claim = args.destination.claim()?;

    let host = gate_host(interruption()?);
    let progress = Progress::new("starting", 0, output);
    let show = |stage, done: usize, total: usize| progress.set(stage, done as u64, total as u64);
    let threads = rayon::ThreadPoolBuilder::new()
        .num_threads(args.jobs.map_or(0, Into::into))
        .build()?;
    let report = threads.install(|| run.execute(&host, show));
    drop(progress);
    args.destination.publish(report, output)
}
