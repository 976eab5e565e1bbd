//! `crashgate verify`

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use crash_replay::{Model, ModelSet};
use serde_json::json;

use super::Exit;
use super::output::Output;
use super::progress::Progress;
use crate::report::{Profile, Report, Selection, Shard, Source, Suite};
use crate::verify::{FINDING_FILE, Gate, LAYOUTS, layout_named, save_findings};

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
    #[arg(long, value_name = "L,…", value_delimiter = ',', value_parser = one_of::<String>(layout_names()))]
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

pub(super) const OUT_DEFAULT: &str = "crashgate-out";

/// Where a report goes.
#[derive(clap::Args)]
pub(super) struct Destination {
    /// The folder for the reports and findings
    #[arg(long, value_name = "DIR", default_value = OUT_DEFAULT)]
    pub out: PathBuf,
    /// Also write the Markdown report to this file
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

pub(super) fn one_of<T>(
    names: impl IntoIterator<Item = &'static str>,
) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

pub(super) fn layout_names() -> impl Iterator<Item = &'static str> {
    LAYOUTS.iter().map(|layout| layout.about().name)
}

fn parse_source(text: &str) -> Result<Source, String> {
    match text.split_once('=') {
        Some((layout, path)) if layout_named(layout).is_some() => Ok(Source {
            layout: layout.into(),
            path: path.into(),
        }),
        _ => Err(format!(
            "expected LAYOUT=PATH, where LAYOUT is one of {}",
            layout_names().collect::<Vec<_>>().join(", ")
        )),
    }
}

impl Args {
    fn selection(&self) -> Selection {
        let today = || {
            jiff::Timestamp::now()
                .strftime("%Y%m%d")
                .to_string()
                .parse()
                .unwrap_or(1)
        };
        let chosen =
            |name: &&str| self.layout.is_empty() || self.layout.iter().any(|layout| layout == name);
        let given = |name: &&str| {
            self.from.is_empty() || self.from.iter().any(|source| source.layout == *name)
        };
        Selection {
            profile: self.profile,
            seed: self.seed.unwrap_or_else(|| {
                if self.profile == Profile::Nightly {
                    today()
                } else {
                    1
                }
            }),
            suites: Suite::ALL
                .into_iter()
                .filter(|suite| self.suite.is_empty() || self.suite.contains(suite))
                .collect(),
            layouts: layout_names()
                .filter(chosen)
                .filter(given)
                .map(String::from)
                .collect(),
            fs: if self.fs.is_empty() {
                ModelSet::ALL
            } else {
                self.fs.iter().copied().collect()
            },
            from: self.from.clone(),
            key: self.key.clone(),
            plant: self.plant.clone(),
        }
    }
}

pub(super) fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let selection = args.selection();
    if let Some(name) = &selection.plant
        && !LAYOUTS
            .iter()
            .flat_map(|layout| layout.plants(&selection))
            .any(|plant| plant.name == *name)
    {
        bail!("no planted bug is named {name}; `crashgate verify --list` names them");
    }
    let gate = Gate::plan(selection.clone(), args.shard)?;
    if args.list {
        return list(&gate, &selection, output);
    }
    let findings_dir = args.destination.prepare()?;

    let interrupted = super::interruption()?;
    let progress = Progress::new("starting", 0, output);
    let show = |stage, done: usize, total: usize| progress.set(stage, done as u64, total as u64);
    let threads = rayon::ThreadPoolBuilder::new()
        .num_threads(args.jobs.map_or(0, Into::into))
        .build()?;
    let (mut report, findings) =
        threads.install(|| gate.run(std::env::current_exe().ok(), interrupted, show));
    drop(progress);

    save_findings(&mut report, &findings, &findings_dir)
        .with_context(|| format!("cannot write to {}", findings_dir.display()))?;
    args.destination.publish(&mut report, output)
}

/// Fails now, and not after an hour, if the folder cannot be written.
pub(super) fn prepare_folder(out: &Path) -> anyhow::Result<()> {
    let probe = fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
    probe
        .map(drop)
        .with_context(|| format!("cannot write to {}", out.display()))
}

impl Destination {
    /// Returns the folder for findings, cleared of an earlier run's.
    pub(super) fn prepare(&self) -> anyhow::Result<PathBuf> {
        let findings = self.out.join("findings");
        prepare_folder(&self.out)?;
        prepare_folder(&findings)?;
        let earlier = (1..).map(|number| findings.join(format!("{number}")));
        for folder in earlier.take_while(|folder| folder.join(FINDING_FILE).is_file()) {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        Ok(findings)
    }

    pub(super) fn publish(&self, report: &mut Report, output: Output) -> anyhow::Result<Exit> {
        report
            .write(&self.out)
            .with_context(|| format!("cannot write to {}", self.out.display()))?;
        if let Some(file) = &self.report {
            fs::write(file, report.page().markdown())
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        report.forget_digests();
        output.result(
            report,
            format_args!("{report}Report: {}", self.out.join("REPORT.md").display()),
        )?;
        Ok(report.verdict.into())
    }
}

fn list(gate: &Gate, selection: &Selection, output: Output) -> anyhow::Result<Exit> {
    let (mut text, mut checks, mut plants) = (String::from("Checks\n"), Vec::new(), Vec::new());
    let mut report = gate.blank_report();
    report.conclude();
    for check in &report.checks {
        writeln!(
            text,
            "  {:<8}{:<8}{}",
            check.layout,
            check.suite.to_string(),
            check.scenario
        )?;
        checks.push(
            json!({"suite": check.suite, "layout": check.layout, "scenario": check.scenario}),
        );
    }
    text += "\nBugs for --plant\n";
    for layout in &selection.layouts {
        for plant in layout_named(layout)
            .into_iter()
            .flat_map(|layout| layout.plants(selection))
        {
            writeln!(text, "  {layout:<8}{:<36}{}", plant.name, plant.about)?;
            plants.push(json!({"name": plant.name, "layout": layout, "about": plant.about}));
        }
    }
    output.result(
        &json!({"schema": 1, "checks": checks, "plants": plants}),
        text,
    )?;
    Ok(Exit::Holds)
}
