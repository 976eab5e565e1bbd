//! What a read command showed, with the parts that the user ignores taken out.

use std::path::Path;

use regex::bytes::Regex;

use crate::{Exit, NoVerdict, Output};

const LINE_SHOWN_CHARS_MAX: usize = 160;

/// The parts of a command's output that do not count.
#[derive(Clone)]
pub(super) struct Mask {
    patterns: Vec<Regex>,
    /// Whether a match takes its whole line with it.
    pub whole_lines: bool,
}

impl Mask {
    pub fn new(patterns: &[String]) -> Result<Self, NoVerdict> {
        let compile = |pattern: &String| {
            Regex::new(pattern)
                .map_err(|cause| NoVerdict::Unjudgeable(format!("bad --ignore pattern: {cause}")))
        };
        Ok(Self {
            patterns: patterns.iter().map(compile).collect::<Result<_, _>>()?,
            whole_lines: false,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    fn apply(&self, text: Vec<u8>) -> Vec<u8> {
        if self.is_empty() {
            return text;
        }
        let mut kept = Vec::new();
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let (body, ending) = line.split_at(line.len() - usize::from(line.ends_with(b"\n")));
            let strip =
                |rest: Vec<u8>, pattern: &Regex| pattern.replace_all(&rest, &b""[..]).into_owned();
            let rest = self.patterns.iter().fold(body.to_vec(), strip);
            if rest.len() == body.len() || !(rest.is_empty() || self.whole_lines) {
                kept.extend(rest);
                kept.extend(ending);
            }
        }
        kept
    }
}

/// A command's exit and stdout, and its stderr if it failed.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Reading {
    pub exit: Exit,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Reading {
    pub fn new(output: Output, mask: &Mask) -> Self {
        let stderr = if output.exit.success() {
            Vec::new()
        } else {
            mask.apply(output.stderr)
        };
        Self {
            exit: output.exit,
            stdout: mask.apply(output.stdout),
            stderr,
        }
    }

    /// `exits 1: Unexpected end of JSON input`.
    pub fn failure(&self) -> String {
        failure(self.exit, &self.stdout, &self.stderr)
    }

    /// The first line in which the two differ, from each side. A side that has ended gives `None`.
    fn first_difference<'a>(&'a self, other: &'a Self) -> Option<[Option<&'a [u8]>; 2]> {
        let lines = |it: &'a Self| {
            let streams = [&it.stdout, &it.stderr].into_iter();
            streams
                .flat_map(|text| text.split_inclusive(|&byte| byte == b'\n'))
                .map(Some)
                .chain([None])
        };
        lines(self)
            .zip(lines(other))
            .find(|(ours, theirs)| ours != theirs)
            .map(Into::into)
    }

    /// How this reading, which succeeded, differs from what was expected: `prints "a" in place of "b"`.
    pub fn contrast(&self, expected: &Self) -> String {
        match self.first_difference(expected) {
            _ if self.stdout.is_empty() => "prints nothing".into(),
            Some([Some(found), Some(expected)]) => {
                let [found, expected] = quote_from_difference(found, expected);
                format!("prints {found} in place of {expected}")
            }
            Some([None, Some(expected)]) => format!("stops before the line {}", quote(expected)),
            Some([Some(found), None]) => format!("prints an extra line, {}", quote(found)),
            _ => self.exit.to_string(),
        }
    }

    /// Why two readings of the same files differ, and a pattern that would hide it.
    pub fn unrepeatable(&self, again: &Self) -> String {
        let Some(lines) = self
            .first_difference(again)
            .filter(|_| self.exit == again.exit)
        else {
            return format!(
                "once it {}, and once it {}",
                self.failure(),
                again.failure()
            );
        };
        let [first, second] = lines.map(Option::unwrap_or_default);
        let shared = &first[..shared_length(first, second)];
        let label = String::from_utf8_lossy(shared);
        let label = label.trim_end_matches(|it: char| it.is_ascii_hexdigit() || it == '.');
        let label = &label[label
            .char_indices()
            .nth_back(24)
            .map_or(0, |(start, _)| start)..];
        let pattern = if label.trim().is_empty() {
            "^[0-9a-f.-]+".into()
        } else {
            format!("{}[^,]*", regex::escape(label))
        };
        let [first, second] = quote_from_difference(first, second);
        format!(
            "this line differs:\n  {first}\n  {second}\nleave out what varies with --ignore, such as --ignore {}",
            shell_words::quote(&pattern)
        )
    }
}

/// How a command ended, with the line of its output that most likely says why.
pub(super) fn failure(exit: Exit, stdout: &[u8], stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(if stderr.trim_ascii().is_empty() {
        stdout
    } else {
        stderr
    });
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    // Interpreters surround the message with source lines and stack frames, which they indent.
    let names_an_error = |line: &&str| {
        !line.starts_with([' ', '\t'])
            && (line.starts_with("fatal:") || line.to_lowercase().contains("error:"))
    };
    match lines.clone().rfind(names_an_error).or(lines.next_back()) {
        Some(line) if exit == Exit::Code(127) => {
            format!(
                "{exit}: {} (it runs in the data directory; $CRASHGATE_ROOT is yours)",
                printable(line)
            )
        }
        Some(line) if matches!(exit, Exit::Code(1..) | Exit::Signal(_)) => {
            format!("{exit}: {}", printable(line.trim()))
        }
        _ => exit.to_string(),
    }
}

fn shared_length(first: &[u8], second: &[u8]) -> usize {
    first
        .iter()
        .zip(second)
        .take_while(|(ours, theirs)| ours == theirs)
        .count()
}

/// Quotes two lines, from shortly before the place where they part.
fn quote_from_difference(first: &[u8], second: &[u8]) -> [String; 2] {
    let skipped = shared_length(first, second).saturating_sub(LINE_SHOWN_CHARS_MAX / 3);
    let lead = if skipped > 0 { "…" } else { "" };
    let quoted = [first, second].map(|line| format!("{lead}{}", quote(&line[skipped..])));
    if quoted[0] != quoted[1] {
        return quoted;
    }
    let ending = |line: &[u8]| {
        if line.ends_with(b"\n") {
            "with its newline"
        } else {
            "with no newline"
        }
    };
    [
        format!("{} {}", quoted[0], ending(first)),
        format!("{} {}", quoted[1], ending(second)),
    ]
}

fn quote(line: &[u8]) -> String {
    format!(
        "`{}`",
        printable(&String::from_utf8_lossy(
            line.strip_suffix(b"\n").unwrap_or(line)
        ))
    )
}

/// One short line, with no character that a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == LINE_SHOWN_CHARS_MAX || shown.len() > 2 * LINE_SHOWN_CHARS_MAX => {
                return shown + "…";
            }
            _ if character.is_control() => shown.extend(character.escape_debug()),
            _ => shown.push(character),
        }
    }
    shown
}

/// A path relative to the data directory, in words.
pub(super) fn shown_path(path: &Path) -> String {
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        printable(&path.to_string_lossy())
    }
}
