//! What a finding is known by: its cause, the calls at fault and what the oracle said.
//!
//! Each is stripped of what differs between two runs of the same program, or after an edit elsewhere in it:
//! generated names, sizes, data and line numbers.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashSet;

use crate::site::{WILDCARD, steady};
use crate::text::shown_path;
use crate::{Digest, Finding, Image, Listing, Source};

/// So many words of a symptom tell it from another. Later ones may have been cut off.
const SYMPTOM_WORDS_MAX: usize = 14;

/// The words of the paths that exist before or after the run. Any other path is a temporary file's.
pub(super) struct LastingNames(HashSet<String>);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ',', '`']).filter(|word| !word.is_empty())
}

/// A text with the generated parts of each name left out.
pub(super) fn steady_words(text: &str) -> String {
    // The names of errors and signals are our own.
    let steady_word = |word: &str| match word.bytes().all(|it| it.is_ascii_uppercase()) {
        true => word.to_owned(),
        false => steady(word),
    };
    words(text).map(steady_word).collect::<Vec<_>>().join(" ")
}

/// The paths of an operation, which reads `write t, 4 bytes` or `rename t → f`.
fn operands(operation: &str) -> impl Iterator<Item = &str> {
    let rest = operation.split_once(' ').map_or("", |(_verb, rest)| rest);
    words(rest.split(", ").next().unwrap_or_default())
}

fn short_digest(text: &str) -> String {
    format!("{:08x}", Digest::of(text.as_bytes(), 0).0 as u32)
}

impl LastingNames {
    pub fn of(before: &Image, after: &Image) -> Self {
        let paths = before.walk().into_iter().chain(after.walk());
        let names: Vec<_> = paths.map(|(path, _)| shown_path(&path)).collect();
        Self(
            names
                .iter()
                .flat_map(|it| words(it))
                .map(String::from)
                .collect(),
        )
    }

    /// Gives a finding its key, its sites and what was said. Its sources must have been looked up in `root`.
    pub fn identify(&self, finding: &mut Finding, root: &Path) {
        finding.key = self.key(finding);
        finding.sites = self.sites(finding, root).into_iter().collect();
        let symptoms = finding.other_symptoms.iter().chain([&finding.symptom]);
        let said: BTreeSet<String> = symptoms.map(|it| said(it)).collect();
        finding.said = said.into_iter().collect();
    }

    /// `text` without numbers, and without those of `paths` that are temporary.
    fn without_passing(&self, text: &str, paths: &HashSet<&str>) -> String {
        let kept = words(text).map(|word| {
            let varies = paths.contains(word) || word.contains(|it: char| it.is_ascii_digit());
            match varies && !self.0.contains(word) && word != "→" {
                true => WILDCARD,
                false => word,
            }
        });
        steady_words(&kept.collect::<Vec<_>>().join(" "))
    }

    fn key(&self, finding: &Finding) -> String {
        // The summary of a fault quotes a call of the clean run, whose temporary files have names of their own.
        let quoted_calls = finding.summary.split('`').skip(1).step_by(2);
        let operations = finding.steps.iter().map(|step| step.operation.as_str());
        let paths = operations.chain(quoted_calls).flat_map(operands).collect();
        self.without_passing(&finding.summary, &paths)
    }

    fn sites(&self, finding: &Finding, root: &Path) -> BTreeSet<String> {
        if finding.culprits.is_empty() {
            let sources = finding.places().filter_map(|(_, sources)| sources.first());
            return sources.map(|source| place(source, root)).collect();
        }
        let mut seen = HashSet::default();
        let mut sites = BTreeSet::new();
        for culprit in &finding.culprits {
            let call = culprit.call.split(", ").next().unwrap_or_default();
            let call = self.without_passing(call, &operands(call).collect());
            // A look-up is slow, and a loop has the same call many times.
            if seen.insert((call.clone(), culprit.caller.site())) {
                let sources = culprit.caller.origin().sources;
                let at = sources.first().map(|it| format!(" in {}", place(it, root)));
                sites.insert(call + &at.unwrap_or_default());
            }
        }
        sites
    }
}

/// A place in the code that stays the same when lines move: the file, the function and a digest of the line's text.
fn place(source: &Source, root: &Path) -> String {
    let file = source.file.rsplit('/').next().unwrap_or_default();
    if source.command.is_some() {
        return file
            .trim_end_matches(|it: char| it.is_ascii_digit() || it == '.')
            .into();
    }
    let line = Listing::around(source, root).map(|listing| {
        let text = &listing.lines[(listing.line - listing.first_line) as usize];
        short_digest(text.trim())
    });
    let parts = [Some(steady(file)), source.function.clone(), line];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// A digest of a symptom without the data that it quotes, its numbers and its paths.
fn said(symptom: &str) -> String {
    // Which commits are lost is a matter of the example.
    let symptom = symptom.split(", so commit").next().unwrap_or_default();
    let unquoted: Vec<&str> = symptom.split('`').step_by(2).collect();
    let text = unquoted.join(" ");
    let varies = |word: &&str| word.contains(|it: char| it.is_ascii_digit() || "/…".contains(it));
    let kept = words(&text)
        .filter(|word| !varies(word))
        .take(SYMPTOM_WORDS_MAX);
    short_digest(&steady_words(&kept.collect::<Vec<_>>().join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Failure, Harm, ModelSet};

    #[test]
    fn the_key_of_a_fault_keeps_data_files_and_drops_temporary_names_and_sizes() {
        let data = Image::from_files([("f1", ""), ("f2", "")]);
        let key_of = |call: &str| {
            let failure = Failure::new(Harm::Corrupt, "");
            let summary = format!("ENOSPC at `{call}` goes unreported");
            LastingNames::of(&data, &data).key(&Finding::new(failure, ModelSet::ALL, summary))
        };
        assert_eq!(
            key_of("write tAbc, 10 bytes"),
            key_of("write tXyz, 18 bytes")
        );
        assert_ne!(key_of("write f1, 10 bytes"), key_of("write f2, 10 bytes"));
        assert_ne!(key_of("write f1"), key_of("rename f1"));
    }

    #[test]
    fn what_was_said_keeps_the_error_and_drops_the_data() {
        let of_error = |error: &str| said(&format!("read exits 1: {error}"));
        assert_eq!(
            of_error("bad checksum 0x1f in /a/db"),
            of_error("bad checksum 0x2e in /b/db")
        );
        assert_ne!(of_error("bad checksum"), of_error("cannot replay the log"));
        assert_eq!(
            said("read prints `a` in place of `b`"),
            said("read prints `c` in place of `d`")
        );
    }
}
