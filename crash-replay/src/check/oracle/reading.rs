//! What a read command showed, with the parts that the user ignores taken out, and how two readings differ.

use foldhash::{HashMap, HashSet};
use regex::bytes::Regex;

use crate::text::{LINE_CHARS_MAX, printable};
use crate::{Digest, Exit, NoVerdict, Output, ServerFailure};

const DIFFERING_LINES_SHOWN_MAX: usize = 5;
/// How much of the text before a part that varies goes into a suggested pattern.
const LABEL_CHARS_MAX: usize = 24;
/// What a shell exits with when it cannot find a command.
const NOT_FOUND: Exit = Exit::Code(127);

/// The parts of a command's output that do not count: exactly what the user's patterns match, and never more.
#[derive(Clone)]
pub(in crate::check) struct Mask {
    patterns: Vec<Regex>,
}

impl Mask {
    pub fn new(patterns: &[String]) -> Result<Self, NoVerdict> {
        let refuse = |cause| NoVerdict::Unjudgeable(format!("bad --ignore pattern: {cause}"));
        let compiled = patterns
            .iter()
            .map(|pattern| Regex::new(pattern).map_err(refuse));
        Ok(Self {
            patterns: compiled.collect::<Result<_, _>>()?,
        })
    }

    fn apply(&self, text: Vec<u8>) -> Vec<u8> {
        if self.patterns.is_empty() {
            return text;
        }
        let mut kept = Vec::new();
        for line in lines(&text) {
            let body = line.strip_suffix(b"\n").unwrap_or(line);
            let mut rest = body.to_vec();
            for pattern in &self.patterns {
                rest = pattern.replace_all(&rest, &b""[..]).into_owned();
            }
            // A line that is matched whole goes with its newline, so that it may come any number of times.
            if body.is_empty() || !rest.is_empty() {
                kept.extend(rest);
                kept.extend(&line[body.len()..]);
            }
        }
        kept
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// A command's exit and stdout, and its stderr if it failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::check) struct Reading {
    pub exit: Exit,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Reading {
    pub fn new(output: Output, mask: &Mask) -> Self {
        let stderr = match output.exit.success() {
            true => Vec::new(),
            false => mask.apply(output.stderr),
        };
        Self {
            exit: output.exit,
            stdout: mask.apply(output.stdout),
            stderr,
        }
    }

    pub fn stdout(&self) -> &[u8] {
        &self.stdout
    }

    /// The lines of its stdout, without their newlines.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        lines(&self.stdout).map(|line| line.strip_suffix(b"\n").unwrap_or(line))
    }

    pub fn digest(&self) -> Digest {
        let streams = Digest::of(&self.stdout, 0).joined(Digest::of(&self.stderr, 0), 0);
        streams.joined(Digest::of(self.exit.to_string().as_bytes(), 0), 0)
    }

    /// `exits 1: Unexpected end of JSON input`.
    pub fn failure(&self) -> String {
        ending(self.exit, &self.stdout, &self.stderr)
    }

    pub fn is_silent_success(&self) -> bool {
        self.exit.success() && self.stdout.is_empty()
    }

    /// ``prints `a\nb` ``, or how it failed.
    pub fn brief(&self) -> String {
        match self.exit.success() {
            true => format!("prints {}", Self::excerpt(&self.stdout)),
            false => self.failure(),
        }
    }

    /// The beginning of some text, quoted on one line.
    pub fn excerpt(text: &[u8]) -> String {
        match text {
            [] => "nothing".into(),
            _ => quote(&text[..text.len().min(8 * LINE_CHARS_MAX)]),
        }
    }

    /// The first line in which the two differ, from each side. A side that has ended gives `None`.
    fn first_difference<'a>(&'a self, other: &'a Self) -> Option<[Option<&'a [u8]>; 2]> {
        let all_lines = |it: &'a Self| {
            lines(&it.stdout)
                .chain(lines(&it.stderr))
                .map(Some)
                .chain([None])
        };
        let mut pairs = all_lines(self).zip(all_lines(other));
        pairs.find(|(ours, theirs)| ours != theirs).map(Into::into)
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

    /// The lines of this reading that `other` lacks. One that it has twice, and `other` once, is among them.
    pub fn lines_missing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a [u8]> {
        let mut unmatched: HashMap<&[u8], usize> = HashMap::default();
        other
            .lines()
            .for_each(|line| *unmatched.entry(line).or_default() += 1);
        self.lines().filter(move |line| {
            let left = unmatched.get_mut(line).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_none()
        })
    }

    /// The lines that only this reading has, quoted.
    pub fn lines_beyond(&self, other: &Self) -> Option<String> {
        let known: HashSet<&[u8]> = other.lines().collect();
        let own: Vec<_> = self.lines().filter(|it| !known.contains(it)).collect();
        let first_few = own.iter().take(DIFFERING_LINES_SHOWN_MAX);
        let mut shown: Vec<_> = first_few.map(|it| quote(it)).collect();
        if own.len() > shown.len() {
            shown.push(format!("{} more", own.len() - shown.len()));
        }
        (!own.is_empty()).then(|| shown.join(", "))
    }

    /// The lines that this reading has lost and gained since an earlier one.
    pub fn difference_from(&self, earlier: &Self) -> String {
        match (earlier.lines_beyond(self), self.lines_beyond(earlier)) {
            (Some(lost), Some(gained)) => format!("loses {lost}, gains {gained}"),
            (Some(lost), None) => format!("loses {lost}"),
            (None, Some(gained)) => format!("gains {gained}"),
            (None, None) => self.contrast(earlier),
        }
    }

    /// Why two readings of the same files differ, and a pattern that would hide it.
    pub fn unrepeatable(&self, again: &Self) -> String {
        let difference = self
            .first_difference(again)
            .filter(|_| self.exit == again.exit);
        let Some(lines) = difference else {
            return format!(
                "once it {}, and once it {}",
                self.failure(),
                again.failure()
            );
        };
        let [first, second] = lines.map(Option::unwrap_or_default);
        let shared = String::from_utf8_lossy(&first[..shared_length(first, second)]);
        let label = shared.trim_end_matches(|it: char| it.is_ascii_hexdigit() || it == '.');
        let label_start = label
            .char_indices()
            .nth_back(LABEL_CHARS_MAX)
            .map_or(0, |it| it.0);
        let pattern = match &label[label_start..] {
            label if label.trim().is_empty() => "^[0-9a-f.-]+".into(),
            label => format!("{}[^, ]*", regex::escape(label)),
        };
        let pattern = shell_words::quote(&pattern);
        let [first, second] = quote_from_difference(first, second);
        format!(
            "this line differs:\n  {first}\n  {second}\n\
             leave out what varies with --ignore, such as --ignore {pattern}"
        )
    }
}

/// How a command ended, with the line of its output that most likely says why.
pub(in crate::check) fn failure(output: &Output) -> String {
    ending(output.exit, &output.stdout, &output.stderr)
}

/// `the server exits 1: checksum mismatch`.
pub(in crate::check) fn server_failure(how: &ServerFailure) -> String {
    match how {
        ServerFailure::Exited(output) => format!("the server {}", failure(output)),
        ServerFailure::NeverReady(output) => match telling_line(&output.stdout, &output.stderr) {
            Some(line) => format!("the server never gets ready: {line}"),
            None => "the server never gets ready".into(),
        },
    }
}

fn ending(exit: Exit, stdout: &[u8], stderr: &[u8]) -> String {
    match (exit, telling_line(stdout, stderr)) {
        (NOT_FOUND, Some(line)) => {
            format!("{exit}: {line} (it runs in the data directory; $CRASHGATE_ROOT is yours)")
        }
        (Exit::Code(1..) | Exit::Signal(_), Some(line)) => format!("{exit}: {line}"),
        _ => exit.to_string(),
    }
}

/// The last line that names an error, or else the last line.
fn telling_line(stdout: &[u8], stderr: &[u8]) -> Option<String> {
    let stream = if stderr.trim_ascii().is_empty() {
        stdout
    } else {
        stderr
    };
    let text = String::from_utf8_lossy(stream);
    // Python goes on to print what its finalizers raise, which the real error has often caused.
    let text = text.split("\nException ignored ").next()?;
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    // Interpreters surround the message with source lines and stack frames, which they indent.
    let names_an_error = |line: &&str| {
        let lower = line.to_lowercase();
        let is_indented = line.starts_with([' ', '\t']);
        !is_indented
            && ["error:", "fatal:", "panic:"]
                .iter()
                .any(|word| lower.contains(word))
    };
    let line = lines.clone().rfind(names_an_error).or(lines.next_back())?;
    Some(printable(line.trim()))
}

fn shared_length(first: &[u8], second: &[u8]) -> usize {
    let pairs = first.iter().zip(second);
    pairs.take_while(|(ours, theirs)| ours == theirs).count()
}

/// Quotes two lines, from shortly before the place where they part.
fn quote_from_difference(first: &[u8], second: &[u8]) -> [String; 2] {
    let skipped = shared_length(first, second).saturating_sub(LINE_CHARS_MAX / 3);
    let lead = if skipped > 0 { "…" } else { "" };
    let quoted = |line: &[u8]| format!("{lead}{}", quote(&line[skipped..]));
    if quoted(first) != quoted(second) {
        return [first, second].map(quoted);
    }
    [first, second].map(|line| match line.ends_with(b"\n") {
        true => format!("{} with its newline", quoted(line)),
        false => format!("{} with no newline", quoted(line)),
    })
}

pub(super) fn quote(line: &[u8]) -> String {
    let body = line.strip_suffix(b"\n").unwrap_or(line);
    format!("`{}`", printable(&String::from_utf8_lossy(body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_of_a_finalizer_does_not_hide_the_real_one() {
        let stderr = "EOFError: Ran out of input\nException ignored in: <function __del__>\nAttributeError: headf\n";
        let line = telling_line(b"", stderr.as_bytes());
        assert_eq!(line.as_deref(), Some("EOFError: Ran out of input"));
    }
}
