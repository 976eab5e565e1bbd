//! `crashgate init`

use std::fs::File;
use std::io::Write;

use anyhow::Context;

use super::Exit;
use super::output::Output;
use crate::check::FILE_NAME;

const TEMPLATE: &str = include_str!("init.toml");

pub(super) fn run(output: Output) -> anyhow::Result<Exit> {
    let written =
        File::create_new(FILE_NAME).and_then(|mut file| file.write_all(TEMPLATE.as_bytes()));
    written.with_context(|| format!("cannot write a new {FILE_NAME}"))?;
    let text = format!(
        "Wrote {FILE_NAME}. Put your program's commands in it, and run `crashgate verify`."
    );
    output.result(&serde_json::json!({"schema": 1, "file": FILE_NAME}), text)?;
    Ok(Exit::Holds)
}
