//! Merging links to pull requests.

use std::collections::BTreeMap;

use super::ordered::Ordered;
use crate::json::{Object, Text, Value};
use crate::time::Time;

/// When a link or a lookup was made.
pub(super) fn checked_ms(checked: &Object) -> Option<i64> {
    Time::parse_leniently(checked.text("checkedAt")?).map(|time| time.epoch_ms)
}

/// One entry per pull request, from links in the order in which they were seen.
pub(super) fn merge(links: &[&Value]) -> Vec<Object> {
    let mut entries = Ordered::<Object>::default();
    let mut identity_by_url = BTreeMap::<Text, String>::new();
    for link in links.iter().filter_map(|link| link.as_object()) {
        let (Some(url), Some(_)) = (link.text("url"), link.text("checkedAt")) else {
            continue;
        };
        let falsy = [
            Value::Null,
            Value::Bool(false),
            Value::Number(0.0),
            "".into(),
        ];
        let lacks_id = |side: &Object| side.get("id").is_none_or(|id| falsy.contains(id));
        let own = identity(link);
        let by_url = identity_by_url
            .get(url)
            .filter(|_| entries.get(&own).is_none())
            .filter(|other| {
                entries
                    .get(other)
                    .is_some_and(|entry| lacks_id(entry) || lacks_id(link))
            });
        let joined = by_url.cloned().unwrap_or(own);

        let united = entries
            .get(&joined)
            .map_or_else(|| link.clone(), |entry| unite(entry, link));
        let old_url = entries
            .get(&joined)
            .and_then(|entry| entry.text("url"))
            .cloned();
        let slot = identity(&united);
        if slot != joined {
            entries.remove(&joined);
            for associated in identity_by_url
                .values_mut()
                .filter(|associated| **associated == joined)
            {
                associated.clone_from(&slot);
            }
        }
        identity_by_url.extend(old_url.map(|url| (url, slot.clone())));
        identity_by_url.insert(url.clone(), slot.clone());
        entries.set(slot, united);
    }
    entries.into_values()
}

fn identity(link: &Object) -> String {
    let member = |name| link.get(name).cloned().unwrap_or(Value::Null);
    let provider = Some(member("provider")).filter(|provider| *provider != Value::Null);
    let id = if link.text("id").is_some() && link.text("host").is_some() {
        "id"
    } else {
        "url"
    };
    Value::Array(vec![
        provider.unwrap_or("github".into()),
        member("host"),
        member(id),
    ])
    .to_string()
}

fn unite(entry: &Object, link: &Object) -> Object {
    // An unparseable time is `None`, which is earlier than any other and equal to itself.
    if checked_ms(link) >= checked_ms(entry) {
        entry.overlaid(link)
    } else {
        link.overlaid(entry)
    }
}
