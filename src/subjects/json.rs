//! The fuzz target of the JSON scanner, which all three JSON Lines layouts rest on.

use crate::store::json::{Json, scan_object};

/// Compares the store's JSON scanner and printer with `serde_json`.
///
/// # Panics
/// Where they disagree.
pub fn fuzz_json(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let ours = Json::parse(text);
    // `serde_json` checks only the syntax of what it ignores, so it takes lone surrogates and 1e999 as we do.
    let too_deep = text.bytes().filter(|byte| b"[{".contains(byte)).count() > 256;
    let theirs = serde_json::from_str::<serde::de::IgnoredAny>(text);
    assert!(
        ours.is_ok() == theirs.is_ok() || (too_deep && ours.is_err()),
        "we say {ours:?}, serde_json {theirs:?}"
    );
    let Ok(ours) = ours else { return };

    let printed = ours.to_string();
    assert_eq!(
        Json::parse(&printed)
            .map(|again| again.to_string())
            .as_ref(),
        Ok(&printed)
    );
    if let Ok(value) = serde_json::from_str::<serde_json::Value>(text) {
        assert!(
            same_value(&ours, &value),
            "we read {ours}, serde_json {value}"
        );
    }
    let mut members = 0;
    if let (Ok(true), Json::Object(object)) = (scan_object(text, |_, _| members += 1), &ours) {
        assert!(
            printed == text || members > object.iter().count(),
            "{text} was called canonical, but prints as {printed}"
        );
    }
}

fn same_value(ours: &Json, theirs: &serde_json::Value) -> bool {
    use serde_json::Value;
    match (ours, theirs) {
        (Json::Null, Value::Null) => true,
        (Json::Bool(a), Value::Bool(b)) => a == b,
        // By default `serde_json` rounds a little less exactly than we do.
        (Json::Number(a), Value::Number(b)) => b
            .as_f64()
            .is_some_and(|b| a.is_infinite() || (a - b).abs() <= a.abs() * 1e-14 + 1e-300),
        (Json::String(a), Value::String(b)) => a.decode().as_ref() == Some(b),
        (Json::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_value(a, b))
        }
        (Json::Object(a), Value::Object(b)) => {
            let same_member = |(name, a): (&crate::store::json::Text, _)| {
                name.decode()
                    .and_then(|name| b.get(&name))
                    .is_some_and(|b| same_value(a, b))
            };
            a.iter().count() == b.len() && a.iter().all(same_member)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use crashgate_gate::RawInputs;

    use crate::subjects::queue::QueueSubject;

    #[test]
    fn the_json_scanner_agrees_with_serde_json() {
        // To ask the matrix for these would compile the whole gate into the unit tests, for over a minute.
        let text = QueueSubject::seeds().concat();
        let seeds: Vec<Vec<u8>> = text.split(|&byte| byte == b'\n').map(Vec::from).collect();
        for seed in 0..20_000 {
            super::fuzz_json(&crashgate_gate::mutation(&seeds, seed));
        }
    }
}
