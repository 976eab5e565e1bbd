//! A whole check that names source lines, beside the same check that does not.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use crash_replay::Program;
use crash_replay::check::Check;

use crate::measure::{medians, timed, tmpfs};
use crate::table::{Target, row};

const ROUNDS: usize = 11;
/// Each program writes a temporary file in five pieces, and renames it with no sync. The columns are the
/// language, the file, its text, the command that builds it, and the one that runs it.
#[rustfmt::skip]
const PROGRAMS: [[&str; 5]; 4] = [
    ["C", "save.c",
     "#include <stdio.h>\nint main(void) { FILE *t = fopen(\"t\", \"w\"); \
      for (int n = 0; n < 5; n++) { fputs(\"new\\n\", t); fflush(t); } return rename(\"t\", \"f\") != 0; }",
     "cc -g -O2 save.c -o save", "$CRASHGATE_ROOT/save"],
    ["Rust", "save.rs",
     "use std::{fs, io::Write};\nfn main() { let mut t = fs::File::create(\"t\").unwrap(); \
      for _ in 0..5 { t.write_all(b\"new\\n\").unwrap(); } fs::rename(\"t\", \"f\").unwrap(); }",
     "rustc -g -O save.rs", "$CRASHGATE_ROOT/save"],
    ["Python", "save.py",
     "import os\nt = open('t', 'wb', 0)\nfor _ in range(5): t.write(b'new\\n')\nos.rename('t', 'f')",
     "", "python3 $CRASHGATE_ROOT/save.py"],
    ["Node", "save.mjs",
     "import fs from 'node:fs/promises';\nconst t = await fs.open('t', 'w');\n\
      for (let n = 0; n < 5; n++) await t.write('new\\n');\nawait fs.rename('t', 'f');",
     "", "node $CRASHGATE_ROOT/save.mjs"],
];

pub fn run() -> Result<()> {
    let mut times = Vec::new();
    for [language, file, text, build, command] in PROGRAMS {
        let project = tmpfs()?;
        fs::write(project.path().join(file), text)?;
        let mut shell = Command::new("sh");
        let built = shell.current_dir(&project).args(["-ec", build]).status()?;
        ensure!(built.success(), "`{build}` failed");

        let mut states = Vec::new();
        let [with, without] = medians(ROUNDS, |contender| {
            let source_lines = contender == 0;
            let check = Check::new(Program::shell(command))
                .root(project.path())
                .setup("echo old > f")
                .read("cat f")
                .source_lines(source_lines);
            let (time, outcome) = timed(|| Ok(check.run()?))?;
            let mut sources = outcome.findings.iter().flat_map(|it| &it.sources);
            let has_line = sources.any(|it| it.file == file && it.line.is_some());
            ensure!(has_line == source_lines, "wrong lines for {language}");
            states.push(outcome.states);
            Ok(time)
        })?;
        states.dedup();
        ensure!(states.len() == 1, "the lines changed the search");
        times.push((language, with, without));
    }
    let slowdown = |(_, with, without): &(_, Duration, Duration)| with.div_duration_f64(*without);
    times.sort_by(|one, other| slowdown(other).total_cmp(&slowdown(one)));
    let (language, with, without) = times[0];
    row(
        &format!(
            "A failing `check` with source lines, in the slowest of four languages ({language})"
        ),
        with,
        ("without them", without),
        Target::AtMost(1.2),
    );
    Ok(())
}
