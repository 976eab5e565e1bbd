//! Saying where two models differ. A model is any type, so all that is known of it is what `Debug` prints.

use std::fmt::Debug;

use indexmap::IndexMap;

/// A difference is shown with this many characters before it, and after it.
const CONTEXT_CHARACTERS: [usize; 2] = [24, 48];

/// Where `found` departs from the nearest of the `possible` models.
pub(super) fn difference<Model: Debug>(found: &Model, possible: &[Model]) -> String {
    let found = format!("{found:?}");
    let printed: Vec<_> = possible.iter().map(|model| format!("{model:?}")).collect();
    let distance = |expected: &&String| {
        let keys = differing_entries(&found, expected).map(|entries| entries.len());
        (keys, usize::MAX - agreeing(&found, expected))
    };
    let nearest = printed.iter().min_by_key(distance);
    let nearest = nearest.expect("some model is always possible");

    let (mut keys, mut values) = (Vec::new(), [Some(found.as_str()), Some(nearest.as_str())]);
    while let [Some(found), Some(expected)] = values
        && let Some(&(key, inner)) = differing_entries(found, expected)
            .as_deref()
            .and_then(<[_]>::first)
    {
        keys.push(format!("`{}`", window(key, 0, CONTEXT_CHARACTERS[1])));
        values = inner;
    }

    let [before, after] = CONTEXT_CHARACTERS;
    let [found, expected] = values.map(Option::unwrap_or_default);
    let start = agreeing(found, expected).saturating_sub(before);
    let [found, expected] = values.map(|value| match value {
        Some(value) => format!("`{}`", window(value, start, before + after)),
        None => "nothing".into(),
    });
    let place = match keys.is_empty() {
        true => String::new(),
        false => format!("at {}, ", keys.join(" → ")),
    };
    let others = match possible.len() {
        1 => String::new(),
        count => format!(", in the nearest of {count} legal outcomes"),
    };
    format!("{place}the store holds {found} where the model has {expected}{others}")
}

/// `len` characters from `start`, with an ellipsis where more is left out.
pub(super) fn window(text: &str, start: usize, len: usize) -> String {
    let mut characters = text.chars().skip(start);
    let mut window = String::from(if start > 0 { "…" } else { "" });
    window.extend(characters.by_ref().take(len));
    window.extend(characters.next().map(|_| '…'));
    window
}

fn agreeing(a: &str, b: &str) -> usize {
    let pairs = a.chars().zip(b.chars());
    pairs.take_while(|(a, b)| a == b).count()
}

type DifferingEntry<'a> = (&'a str, [Option<&'a str>; 2]);

/// Each key under which two maps, sets or structs differ, with its two values. `None` if they are no such things.
fn differing_entries<'a>(a: &'a str, b: &'a str) -> Option<Vec<DifferingEntry<'a>>> {
    let (a, b) = (entries(a)?, entries(b)?);
    let keys = b.keys().chain(a.keys().filter(|key| !b.contains_key(*key)));
    let with_values = keys.map(|key| (*key, [a.get(key).copied(), b.get(key).copied()]));
    Some(with_values.filter(|(_, [a, b])| a != b).collect())
}

/// The entries of `{1: [2, 3], 4: []}` or of `Name { a: 1 }`. An item of a set is its own value.
fn entries(text: &str) -> Option<IndexMap<&str, &str>> {
    let (name, inside) = text.strip_suffix('}')?.split_once('{')?;
    if !name
        .chars()
        .all(|it| it.is_alphanumeric() || " _".contains(it))
    {
        return None;
    }
    let items = split_outside_brackets(inside, ',').into_iter();
    let entries = items.filter(|item| !item.is_empty()).map(|item| {
        match split_outside_brackets(item, ':')[..] {
            [key, value] => (key, value),
            _ => (item, item),
        }
    });
    Some(entries.collect())
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let (mut depth, mut open_quote, mut is_escaped) = (0, None, false);
    for (at, character) in text.char_indices() {
        match (open_quote, character) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(quote), _) if character == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => open_quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, _) if character == separator && depth == 0 => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            (None, _) => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::difference;

    #[test]
    fn a_difference_names_its_key() {
        let table = |last: &[(u8, &'static str)]| {
            let entries = [(1, "a, {\"b\": c")]
                .into_iter()
                .chain(last.iter().copied());
            BTreeMap::from([("t", BTreeMap::from_iter(entries))])
        };
        assert_eq!(
            difference(&table(&[]), &[table(&[(7, "x")])]),
            "at `\"t\"` → `7`, the store holds nothing where the model has `\"x\"`"
        );
        assert_eq!(
            difference(&1, &[2]),
            "the store holds `1` where the model has `2`"
        );
    }
}
