//! Results go to standard output, everything else to standard error. Neither panics when closed.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::Context;
use serde::Serialize;

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's one result. A closed pipe is no error, so the exit code still tells.
    pub(super) fn result(self, value: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        let line = if self.json {
            serde_json::to_string(value)?
        } else {
            text.to_string()
        };
        match writeln!(io::stdout(), "{}", line.trim_end()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            printed => printed.context("cannot print the result"),
        }
    }

    /// Prints rows, which are the same with and without `--json`.
    pub(super) fn rows<T>(
        self,
        print: impl FnOnce(&mut dyn Write) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let value = print(&mut out)?;
        out.flush().context("cannot print the rows")?;
        Ok(value)
    }

    pub(super) fn warn(self, message: impl Display) {
        _ = writeln!(io::stderr(), "crashgate: {message}");
    }

    pub(super) fn error(self, error: &anyhow::Error) {
        self.warn(format_args!("{error:#}"));
    }
}
