//! The operations of a store, each with one combination of its values.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::odd_values::{OddValue, Oddity, as_typed, is_free_text};
use super::spec::{Operation, Store};
use crate::NoVerdict;
use crate::text::printable;

/// The variable that counts the times that an operation has been begun.
pub(super) const COUNTER: &str = "n";
/// Every state gets a run of each combination, so more would leave no depth.
const CALLS_MAX: usize = 256;
/// So many values of one variable are made odd. The read may show some of them only in short.
const TWINS_MAX: usize = 3;

/// What a call means to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Change,
    Outside,
    Maintenance,
    Settle,
    /// The read itself, where it repairs the files.
    Read,
}

#[derive(Clone)]
pub(super) struct Call {
    /// The name of its operation, and that operation's place among them all.
    pub name: String,
    pub number: usize,
    pub operation: Operation,
    pub values: Vec<(String, String)>,
    pub kind: Kind,
    /// Present if the table does not list one of its values.
    pub odd: Option<OddValue>,
}

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:(\w+)|\{(\w+)\})").expect("it is a valid pattern"));

fn variable_name<'t>(found: &Captures<'t>) -> &'t str {
    found.get(1).or(found.get(2)).map_or("", |it| it.as_str())
}

impl Call {
    /// Every call of a store: those that its table lists, the read, and then those with odd values.
    pub fn all_of(store: &Store, read: &str) -> Result<Vec<Self>, NoVerdict> {
        let plain = |run: &str| Operation {
            run: run.into(),
            ..Operation::default()
        };
        let mut operations = Vec::new();
        for (name, operation) in &store.operations {
            if let Some(why) = objection_to(operation) {
                let name = printable(name);
                return Err(NoVerdict::Unjudgeable(format!("ops.{name} {why}")));
            }
            let kind = match operation {
                _ if operation.outside => Kind::Outside,
                _ if operation.unchanged => Kind::Maintenance,
                _ => Kind::Change,
            };
            operations.push((name.as_str(), operation.clone(), kind));
        }
        let settle = store.settle.as_deref();
        operations.extend(settle.map(|run| ("settle", plain(run), Kind::Settle)));
        operations.push(("read", plain(read), Kind::Read));

        let mut calls = Vec::new();
        for (number, (name, operation, kind)) in operations.into_iter().enumerate() {
            let mut combinations = vec![Vec::new()];
            for (variable, values) in &operation.with {
                let extended = |earlier: Vec<(String, String)>| {
                    let with = move |value: &String| {
                        [earlier.clone(), vec![(variable.clone(), value.clone())]].concat()
                    };
                    values.iter().map(with)
                };
                combinations = combinations
                    .into_iter()
                    .flat_map(extended)
                    .take(CALLS_MAX + 1)
                    .collect();
            }
            calls.extend(combinations.into_iter().map(|values| Self {
                name: name.into(),
                number,
                operation: operation.clone(),
                values,
                kind,
                odd: None,
            }));
        }
        if calls.len() > CALLS_MAX {
            return Err(NoVerdict::Unjudgeable(format!(
                "the operations have more than {CALLS_MAX} combinations of values; two or three values find most bugs"
            )));
        }
        calls
            .iter()
            .try_for_each(|call| call.removable(1).map(drop))?;
        let odd = Oddity::ALL.map(|oddity| Self::made_odd(&calls, oddity));
        calls.extend(odd.into_iter().flatten());
        Ok(calls)
    }

    /// Calls that have this oddity in one variable of free text, and the first value of each other variable.
    fn made_odd(listed: &[Self], oddity: Oddity) -> Vec<Self> {
        let mut calls = Vec::new();
        for (twin, call) in listed.iter().enumerate() {
            let Operation {
                with,
                resumes,
                expect,
                ..
            } = &call.operation;
            // One that resumes may refuse a value half way. What an empty value means, only a model can tell.
            if call.kind != Kind::Change || *resumes || oddity == Oddity::Empty && expect.is_none()
            {
                continue;
            }
            for (place, (name, value)) in call.values.iter().enumerate() {
                let phrases = with[name].iter().filter(|it| is_free_text(it));
                let mut others = call.values.iter().filter(|it| it.0 != *name);
                if phrases.take(TWINS_MAX).any(|it| it == value)
                    && others.all(|(other, value)| with[other][0] == *value)
                {
                    let mut odd = call.clone();
                    odd.values[place].1 = oddity.put_into(value);
                    odd.odd = Some(OddValue {
                        oddity,
                        twin,
                        listed: value.clone(),
                        value: odd.values[place].1.clone(),
                    });
                    calls.push(odd);
                }
            }
        }
        calls
    }

    /// Whether the model takes it into account. Maintenance must change nothing that a user can see.
    pub fn is_modelled(&self) -> bool {
        matches!(self.kind, Kind::Change | Kind::Outside)
    }

    /// Its variables, the `count`-th time that its operation is begun.
    pub fn variables(&self, count: usize) -> impl Iterator<Item = (String, String)> {
        let counter = (COUNTER.to_owned(), count.to_string());
        self.values
            .iter()
            .cloned()
            .chain((self.kind != Kind::Read).then_some(counter))
    }

    /// Whether any of its texts speaks of the counter.
    pub fn names_counter(&self) -> bool {
        let Operation {
            run,
            removes,
            expect,
            ..
        } = &self.operation;
        let mut texts = [run].into_iter().chain(removes).chain(expect);
        texts.any(|text| {
            VARIABLE
                .captures_iter(text)
                .any(|it| variable_name(&it) == COUNTER)
        })
    }

    fn filled_in(&self, text: &str, count: usize, spell: fn(&str) -> String) -> String {
        let value_of = |found: &Captures| {
            let mut variables = self.variables(count);
            let variable = variables.find(|(name, _)| name == variable_name(found));
            variable.map_or(found[0].to_owned(), |(_, value)| spell(&value))
        };
        VARIABLE.replace_all(text, value_of).into_owned()
    }

    /// The command as a user would type it.
    pub fn typed(&self, count: usize) -> String {
        let run = &self.operation.run;
        let is_named = |name: &str| {
            VARIABLE
                .captures_iter(run)
                .any(|it| variable_name(&it) == name)
        };
        let unnamed = self.values.iter().filter(|(name, _)| !is_named(name));
        let assignments = unnamed.map(|(name, value)| format!("{name}={} ", as_typed(value)));
        let command = self.filled_in(run, count, as_typed);
        printable(&(assignments.collect::<String>() + &command))
    }

    /// What matches the lines that it may take away.
    pub fn removable(&self, count: usize) -> Result<Option<regex::bytes::Regex>, NoVerdict> {
        let compile = |pattern: &String| {
            regex::bytes::Regex::new(&self.filled_in(pattern, count, regex::escape)).map_err(
                |cause| {
                    let name = printable(&self.name);
                    NoVerdict::Unjudgeable(format!(
                        "ops.{name}.removes is no valid pattern: {cause}"
                    ))
                },
            )
        };
        self.operation.removes.as_ref().map(compile).transpose()
    }

    /// A value for `removes` that allows it to take this line away, and its like.
    pub fn pattern_for(&self, line: &str) -> String {
        let first_word = line
            .split_inclusive([' ', '\t', '=', ':', ','])
            .next()
            .unwrap_or_default();
        // A line that holds a value is known by all up to that, since what follows is what changes.
        let value_end =
            |(_, value): &(String, String)| Some(line.find(value.as_str())? + value.len());
        let end = self.values.iter().filter_map(value_end).min();
        let start = end.map_or(first_word, |end| {
            &line[..end + line[end..].chars().next().map_or(0, char::len_utf8)]
        });
        let mut pattern = regex::escape(start);
        match self
            .values
            .iter()
            .find(|it| end.is_some() && value_end(it) == end)
        {
            Some((name, value)) => {
                pattern = pattern.replacen(&regex::escape(value), &format!("${{{name}}}"), 1)
            }
            None => {
                pattern = Regex::new("[0-9]+")
                    .expect("it is valid")
                    .replace_all(&pattern, "[0-9]+")
                    .into_owned()
            }
        }
        format!("^{pattern}")
    }
}

fn objection_to(operation: &Operation) -> Option<String> {
    let is_a_name = |name: &str| {
        let is_word = name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_');
        is_word && name.starts_with(|it: char| !it.is_ascii_digit())
    };
    let mut variables = operation.with.iter();
    let has_model = operation.removes.is_some() || operation.expect.is_some();
    let why = if operation.run.trim().is_empty() {
        "needs `run`, its command".into()
    } else if operation.removes.is_some() && operation.expect.is_some() {
        "has both `removes` and `expect`, and `expect` already says what it takes away".into()
    } else if operation.unchanged && (has_model || operation.outside) {
        "is `unchanged`, so it cannot have `removes`, `expect` or `outside`".into()
    } else if operation.outside && operation.resumes {
        "is `outside`, so it is never interrupted and cannot resume".into()
    } else if operation.with.contains_key(COUNTER) {
        format!("cannot have a value named `{COUNTER}`, which counts its runs")
    } else if let Some((name, _)) = variables.clone().find(|(name, _)| !is_a_name(name)) {
        format!(
            "has a value named `{}`, which is no name of a variable",
            printable(name)
        )
    } else {
        let (name, _) = variables.find(|(_, values)| values.is_empty())?;
        format!("has no value to try for `{name}`")
    };
    Some(why)
}
