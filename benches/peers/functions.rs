//! A reader that is a `call:` function, beside the same reader as a command.

use std::fs;

use anyhow::Result;

use crate::check::time_of_a_state;
use crate::measure::{BASELINES, medians, tmpfs};
use crate::table::{Target, row};

/// Each tear of the temporary file is a state.
const SAVE: &str = r#"printf '{"text":"%0100d"}\n' 2 > t; sync t; mv t f; sync ."#;
const STATES_MIN: usize = 100;

pub fn run() -> Result<()> {
    let dir = tmpfs()?;
    fs::write(dir.path().join("f"), "{\"text\":\"old\"}\n")?;
    for (name, runtime, file) in [
        ("Node", "node", "reader.mjs"),
        ("Python with pyarrow", "python3", "reader_pyarrow.py"),
    ] {
        let lines = [
            format!("call:'{BASELINES}/{file}':read"),
            format!("exec {runtime} '{BASELINES}/{file}' --print"),
        ];
        let [called, started] = medians(3, |contender| {
            Ok(time_of_a_state(dir.path(), SAVE, &lines[contender], STATES_MIN)?.0)
        })?;
        row(
            &format!("A state with a `call:` reader in {name}"),
            called,
            ("the same reader as a command", started),
            Target::Faster(10.0),
        );
    }
    Ok(())
}
