//! Why a trial ends early.

use std::fmt::Display;

use crash_replay::Image;

use super::subject::Files;
use crate::report::{Crash, Property};

pub(crate) enum Stop {
    Violation(Box<Violation>),
    /// The trial could not run here. That is never a pass.
    Unable(String),
    Interrupted,
}

pub(crate) struct Violation {
    pub property: Property,
    pub message: String,
    /// The steps that led to it, in order.
    pub account: Vec<String>,
    /// The files in which it shows.
    pub state: Option<Image>,
    pub crash: Option<Crash>,
}

impl Stop {
    pub(crate) fn unable(cause: impl Display) -> Stop {
        Stop::Unable(cause.to_string())
    }

    /// Adds to a violation, and leaves other stops as they are.
    pub(crate) fn amend(mut self, amend: impl FnOnce(&mut Violation)) -> Stop {
        if let Stop::Violation(violation) = &mut self {
            amend(violation);
        }
        self
    }

    /// Puts earlier steps before a violation's account.
    pub(crate) fn after(self, steps: impl IntoIterator<Item = String>) -> Stop {
        self.amend(|violation| _ = violation.account.splice(..0, steps))
    }

    /// Names the state, unless a later step has named one.
    pub(crate) fn in_state(self, state: Option<Image>) -> Stop {
        self.amend(|violation| violation.state = violation.state.take().or(state))
    }
}

impl Property {
    pub(crate) fn broken(self, message: impl Display) -> Stop {
        let message = message.to_string();
        Stop::Violation(Box::new(Violation {
            property: self,
            message,
            account: Vec::new(),
            state: None,
            crash: None,
        }))
    }
}

/// The first place where two lists of lines differ, in words.
pub(crate) fn same_lines(
    what: &str,
    expected: &[impl AsRef<[u8]>],
    found: &[impl AsRef<[u8]>],
) -> Result<(), String> {
    let same = expected
        .iter()
        .zip(found)
        .take_while(|(a, b)| a.as_ref() == b.as_ref())
        .count();
    match (
        expected.get(same).map(AsRef::as_ref),
        found.get(same).map(AsRef::as_ref),
    ) {
        (None, None) => Ok(()),
        (Some(line), _) if !found.iter().any(|it| it.as_ref() == line) => {
            Err(format!("{what} lacks {}", excerpt(line)))
        }
        (Some(line), Some(other)) => Err(format!(
            "{what} has {} where {} belongs",
            excerpt(other),
            excerpt(line)
        )),
        (Some(line), None) => Err(format!("{what} ends before {}", excerpt(line))),
        (None, Some(line)) => Err(format!("{what} has the extra line {}", excerpt(line))),
    }
}

/// The first place where two sets of files differ, in words.
pub(crate) fn same_files(expected: &Files, found: &Files) -> Result<(), String> {
    if let Some(extra) = found.keys().find(|path| !expected.contains_key(*path)) {
        return Err(format!("{extra} should not exist"));
    }
    for (path, bytes) in expected
        .iter()
        .filter(|(path, bytes)| found.get(*path) != Some(bytes))
    {
        let found = found.get(path).ok_or(format!("{path} is missing"))?;
        let [expected, found] =
            [bytes, found].map(|bytes| bytes.split_inclusive(|&b| b == b'\n').collect::<Vec<_>>());
        same_lines(path, &expected, &found)?;
    }
    Ok(())
}

/// The start of a line, with control characters made visible.
pub(crate) fn excerpt(line: &[u8]) -> String {
    const CHARACTERS_MAX: usize = 120;
    let text = String::from_utf8_lossy(line);
    let visible = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    let start: String = text.chars().take(CHARACTERS_MAX).map(visible).collect();
    format!(
        "`{start}{}`",
        if text.chars().nth(CHARACTERS_MAX).is_some() {
            "…"
        } else {
            ""
        }
    )
}
