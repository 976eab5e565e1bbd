//! Commands run in the data directory, but `python3 save.py` and `./build/app` are meant from where the user stands.
//!
//! So a program or a script that the data lacks and the project has is taken from the project. No other argument is
//! rewritten: it may name a file that the command is about to make, and that must land in the copy.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{Image, Program};

/// A program whose first argument that is no option is a script.
const INTERPRETER: &str = r"(?:\S*/)?(?:python[0-9.]*|pypy3?|node|tsx|ts-node|bun|(?:ba|da|z)?sh|ruby|perl|php|lua[0-9.]*)";
/// An option that takes no value. After `-c`, `-e`, `-m`, `-p` or `-r` comes no script.
const OPTION: &str = r"(?:--[\w-]+(?:=\S+)?|-[BEIOSsuvx]+)";

/// The start of a command, up to a word that may be a path in the project.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    let lead = r"(?:^|[;&|(\n])\s*(?:(?:\w+=\S*|exec|env|do|then|else)\s+)*";
    let pattern = format!(r"({lead}({INTERPRETER}\s+(?:{OPTION}\s+)*)?)([\w.][\w./-]*)");
    Regex::new(&pattern).expect("it is a valid pattern")
});

/// The project's folder, and the files of the data directory.
pub(super) struct Scripts {
    pub root: PathBuf,
    pub data: Image,
}

impl Scripts {
    /// The whole path of a file that the project has and the data directory lacks.
    pub fn only_in_project(&self, path: &Path) -> Option<PathBuf> {
        let whole = std::path::absolute(self.root.join(path)).ok()?;
        (path.is_relative() && self.data.lookup(path).is_err() && whole.exists()).then_some(whole)
    }

    /// A bare name is looked up on `PATH`, unless an interpreter opens it.
    fn located(&self, word: &str, is_script: bool) -> Option<String> {
        let whole = self
            .only_in_project(word.as_ref())
            .filter(|it| it.is_file())?;
        (is_script || word.contains('/')).then(|| whole.to_string_lossy().into_owned())
    }

    /// A command line with each such program or script under its whole path.
    pub fn in_line(&self, line: &str) -> String {
        let rewritten = |found: &Captures| {
            let word = found.get(3).expect("the pattern has three groups");
            let (before, after) = (&line[..word.start()], &line[word.end()..]);
            let is_whole_word = after
                .chars()
                .next()
                .is_none_or(|it| it.is_whitespace() || ";&|)<>".contains(it));
            let is_quoted = shell_words::split(before).is_err() || before.contains("<<");
            // The line may have made that file itself.
            let is_its_own = before.contains(&format!("> {}", word.as_str()))
                || before.contains(&format!(">{}", word.as_str()));
            let whole = self.located(word.as_str(), found.get(2).is_some());
            match whole.filter(|_| is_whole_word && !is_quoted && !is_its_own) {
                Some(whole) => format!("{}{}", &found[1], shell_words::quote(&whole)),
                None => found[0].to_owned(),
            }
        };
        COMMAND.replace_all(line, rewritten).into_owned()
    }

    /// The same for a program and its arguments.
    pub fn in_program(&self, mut program: Program) -> Program {
        let is = |pattern: &str, word: &str| {
            Regex::new(&format!("^{pattern}$")).is_ok_and(|it| it.is_match(word))
        };
        let words: Vec<&str> = program
            .arguments
            .iter()
            .map_while(|it| it.to_str())
            .collect();
        let mut rewritten = Vec::from_iter(
            words
                .first()
                .and_then(|name| Some((0, self.located(name, false)?))),
        );
        match words[..] {
            ["sh" | "bash" | "/bin/sh", "-c", line, ..] => rewritten.push((2, self.in_line(line))),
            [name, ..] if is(INTERPRETER, name) => {
                let script = (1..words.len()).find(|position| !is(OPTION, words[*position]));
                rewritten.extend(script.and_then(|at| Some((at, self.located(words[at], true)?))));
            }
            _ => {}
        }
        for (position, word) in rewritten {
            program.arguments[position] = word.into();
        }
        program
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_or_a_program_that_the_data_lacks_is_taken_from_the_project() {
        let project = tempfile::tempdir().unwrap();
        for name in ["save.py", "app", "both.sh", "db"] {
            std::fs::write(project.path().join(name), "").unwrap();
        }
        let scripts = Scripts {
            root: project.path().into(),
            data: Image::from_files([("both.sh", "")]),
        };
        let shown = |line| {
            scripts
                .in_line(line)
                .replace(project.path().to_str().unwrap(), "ROOT")
        };
        assert_eq!(shown("python3 -B save.py db"), "python3 -B ROOT/save.py db");
        assert_eq!(
            shown("A=1 ./app db && node save.py"),
            "A=1 ROOT/app db && node ROOT/save.py"
        );
        for line in [
            "sh both.sh",
            "app db",
            "cat save.py",
            "python3 -m db",
            "echo 'a; python3 save.py'",
            "echo 1 > save.py; python3 save.py",
        ] {
            assert_eq!(shown(line), line);
        }
    }
}
