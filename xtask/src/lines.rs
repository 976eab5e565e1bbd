//! Which lines of the store some programs reach.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crashgate_gate::report::evidence::Table;
use crashgate_gate::report::text::grouped;
use serde_json::json;

use crate::{cargo, root, stdout_of, wrapper};

const STORE: &str = "src/store/";

#[derive(clap::Args)]
pub struct Tools {
    /// The folder with llvm-cov and llvm-profdata, of the LLVM version that `rustc -vV` names [default: found on PATH]
    #[arg(long, value_name = "DIR")]
    llvm: Option<PathBuf>,
}

/// A build of the binary and the fuzz targets that counts lines.
pub struct Counter<'a> {
    tools: &'a Tools,
    pub folder: PathBuf,
    /// The programs that have been handed out.
    programs: Vec<PathBuf>,
}

/// By file, how often each line with code ran. It displays as `5 of the store's 8 lines (62.5%)`.
pub struct Lines(BTreeMap<String, BTreeMap<u64, u64>>);

impl Tools {
    fn command(&self, name: &str) -> Command {
        Command::new(self.llvm.clone().unwrap_or_default().join(name))
    }
}

impl<'a> Counter<'a> {
    pub fn build(tools: &'a Tools) -> anyhow::Result<Self> {
        // Before the long part, in case they are missing.
        stdout_of(tools.command("llvm-cov").arg("--version"))?;
        let folder = root().join("target/coverage");
        let mut build = cargo(root());
        build
            .args(["build", "--workspace", "--bins", "--target-dir"])
            .arg(&folder);
        stdout_of(wrapper::count_lines(&mut build)?)?;
        _ = fs::remove_dir_all(folder.join("raw"));
        Ok(Counter {
            tools,
            folder,
            programs: Vec::new(),
        })
    }

    pub fn command(&mut self, name: &str) -> Command {
        let program = self.folder.join("debug").join(name);
        let mut command = Command::new(&program);
        // The gate's thousands of children add their counts to one file.
        command.env("LLVM_PROFILE_FILE", self.folder.join("raw/%m.profraw"));
        if !self.programs.contains(&program) {
            self.programs.push(program);
        }
        command
    }

    /// What all runs of its commands have reached.
    pub fn lines(&self) -> anyhow::Result<Lines> {
        let merged = self.folder.join("lines.profdata");
        let mut merge = self.tools.command("llvm-profdata");
        merge.args(["merge", "--output"]).arg(&merged);
        stdout_of(merge.arg(self.folder.join("raw")))?;

        let mut export = self.tools.command("llvm-cov");
        export.args(["export", "--format=lcov", "--skip-functions"]);
        export.arg("--instr-profile").arg(&merged);
        for program in &self.programs {
            export.arg("--object").arg(program);
        }
        Ok(Lines::from_lcov(&stdout_of(&mut export)?, root()))
    }
}

impl Lines {
    pub fn from_lcov(lcov: &str, root: &Path) -> Lines {
        let mut counts = BTreeMap::<String, BTreeMap<u64, u64>>::new();
        let mut file = None;
        for line in lcov.lines() {
            if let Some(path) = line.strip_prefix("SF:") {
                let relative = Path::new(path).strip_prefix(root).ok();
                file = relative.and_then(|path| path.to_str()?.strip_prefix(STORE));
            } else if let Some(file) = file
                && let Some((number, count)) =
                    line.strip_prefix("DA:").and_then(|it| it.split_once(','))
                && let (Ok(number), Ok(count)) = (number.parse(), count.parse())
            {
                counts.entry(file.into()).or_default().insert(number, count);
            }
        }
        Lines(counts)
    }

    /// How many were reached, and how many there are.
    fn totals(&self) -> (u64, u64) {
        let counts = self.0.values().flat_map(BTreeMap::values);
        let reached = counts.clone().filter(|count| **count > 0).count();
        (reached as u64, counts.count() as u64)
    }

    pub fn percent(&self) -> f64 {
        let (reached, all) = self.totals();
        crate::percent(reached, all)
    }

    pub fn not_reached(&self, about: &str) -> Table {
        let row = |(file, counts): (&String, &BTreeMap<u64, u64>)| {
            let missed = counts.iter().filter(|(_, count)| **count == 0);
            let missed: Vec<u64> = missed.map(|(number, _)| *number).collect();
            let cells = [json!(file), json!(counts.len()), json!(in_ranges(&missed))];
            (!missed.is_empty()).then_some(cells)
        };
        let rows = self.0.iter().filter_map(row);
        Table::new(about, ["File", "Lines", "Not reached"], rows)
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (reached, all) = self.totals();
        let [reached, all] = [reached, all].map(grouped);
        let percent = self.percent();
        write!(f, "{reached} of the store's {all} lines ({percent:.1}%)")
    }
}

/// Such as `3, 7-9`.
fn in_ranges(numbers: &[u64]) -> String {
    let ranges = numbers
        .chunk_by(|one, next| one + 1 == *next)
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    ranges.collect::<Vec<_>>().join(", ")
}
