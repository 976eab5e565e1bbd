//! `crashgate verify`

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use crash_replay::Model;
use crash_replay::check::{self, Effort};
use crashgate_gate::report::{Profile, Selection, Shard, Source, Suite};
use itertools::Itertools;

use super::destination::Destination;
use super::output::Output;
use super::progress::Progress;
use super::{Exit, gate_host, interruption, run_checks};
use crate::check::{Config, FILE_NAME, Settings};
use crate::subjects::matrix;

/// The options that only crashgate's own store has.
const OF_OUR_STORE: [&str; 3] = ["layout", "from", "plant"];
/// By how much each profile multiplies the bounds of a user's store.
const STORE_SCALES: [usize; 3] = [1, 4, 20];

#[derive(clap::Args)]
#[command(after_help = "\
With [store.NAME] tables in the nearest crashgate.toml, it runs those; `crashgate init` writes one.
With none, or with --layout, --from or --plant, it runs crashgate's own store.

Examples:
  crashgate verify
  crashgate verify notes --suite crash
  crashgate verify --plant no-dir-sync
  crashgate verify --from queue=queue.jsonl")]
pub(super) struct Args {
    /// Stores of crashgate.toml [default: all]
    #[arg(value_name = "NAME", conflicts_with_all = OF_OUR_STORE)]
    names: Vec<String>,
    /// One store's table as JSON, in place of crashgate.toml
    #[arg(long, value_name = "JSON", conflicts_with_all = OF_OUR_STORE)]
    store: Option<String>,
    /// For your own stores: fail only on findings that this earlier report.json lacks
    #[arg(long, value_name = "FILE", conflicts_with_all = OF_OUR_STORE)]
    baseline: Option<PathBuf>,
    /// How much to do: for our own store on two cores, quick takes about a minute, ci about ten, and nightly about an hour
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
    if !args.layout.is_empty() || !args.from.is_empty() || args.plant.is_some() {
        return run_ours(args, output);
    }
    let here = std::env::current_dir().context("cannot find the current directory")?;
    let name = args.names.first().map_or("store", String::as_str);
    let config = match &args.store {
        Some(table) => Some(Config::of_one_store(&here, name, table)?),
        None => Config::find(&here)?.filter(Config::has_stores),
    };
    match config {
        Some(config) => run_stores(&config, args, output),
        None if args.names.is_empty() && args.baseline.is_none() => run_ours(args, output),
        None => bail!(
            "there is no {FILE_NAME} with a [store.NAME] table here or above; `crashgate init` writes one"
        ),
    }
}

fn run_stores(config: &Config, args: Args, output: Output) -> anyhow::Result<Exit> {
    let is_asked_for =
        |suite: &check::Suite| args.suite.iter().any(|it| it.to_string() == suite.name());
    let mut effort = Effort::default();
    effort
        .suites
        .retain(|suite| args.suite.is_empty() || is_asked_for(suite));
    effort.scale = args.profile.pick(STORE_SCALES);
    effort.shard = args.shard.map_or(effort.shard, Shard::parts);

    let mut given = Settings::default();
    given.fs = args.fs;
    given.seed = args
        .seed
        .or((args.profile == Profile::Nightly).then(|| default_seed(args.profile)));
    given.jobs = args.jobs;
    given.baseline = args.baseline;
    let profile = args.profile.to_string();
    let stores = config.stores(&args.names, &profile, &given, &effort)?;
    match args.list {
        true => run_checks::list(&stores, output),
        false => run_checks::run_all(stores, Some(profile), args.shard, args.destination, output),
    }
}

fn run_ours(args: Args, output: Output) -> anyhow::Result<Exit> {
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
