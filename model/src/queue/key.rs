//! When two rows have the same key.

use crate::json::{Syntax, Text, exact_decimal};

/// One text per key part, equal exactly when the parts are. `None` if the row lacks a part.
pub(super) fn key_of(members: &[(Text, Syntax)], names: &[String]) -> Option<Vec<String>> {
    let last_named = |name: &String| members.iter().rfind(|(held, _)| held.is(name));
    names
        .iter()
        .map(|name| last_named(name).map(|(_, value)| tokens(value)))
        .collect()
}

/// The value's tokens, each in its one normal spelling.
fn tokens(value: &Syntax) -> String {
    match value {
        Syntax::Null => "null".to_owned(),
        Syntax::Bool(flag) => flag.to_string(),
        Syntax::Number(text) => exact_decimal(text),
        Syntax::String(text) => text.to_string(),
        Syntax::Array(elements) => format!(
            "[{}]",
            elements.iter().map(tokens).collect::<Vec<_>>().join(",")
        ),
        Syntax::Object(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|(name, value)| format!("{name}:{}", tokens(value)))
                .collect();
            format!("{{{}}}", members.join(","))
        }
    }
}
