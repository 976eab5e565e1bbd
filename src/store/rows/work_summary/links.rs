//! Uniting the pull request links of commits. A link first known by its URL may later gain an id.

use indexmap::IndexMap;

use crate::store::json::{Json, Object};
use crate::store::time::lenient_instant_ms;

/// When a link or a lookup was made. The original reads this with `Date.parse`, which takes many spellings.
pub(super) fn checked_ms(checked: &Object) -> Option<i64> {
    lenient_instant_ms(checked.string("checkedAt")?)
}

/// The provider, the host and the id, or the URL where the id cannot stand for it.
fn identity(link: &Object) -> String {
    let provider = match link.get("provider") {
        None | Some(Json::Null) => "\"github\"".into(),
        Some(provider) => provider.to_string(),
    };
    let host = link.get("host").unwrap_or(&Json::Null);
    let id_on_a_host = link.string("host").and(link.string("id"));
    let name = id_on_a_host.or(link.string("url")).unwrap_or_default();
    format!("{provider},{host},{name}")
}

/// As the original tests it: by JavaScript's truthiness, whatever the type.
fn has_id(link: &Object) -> bool {
    match link.get("id") {
        None | Some(Json::Null | Json::Bool(false) | Json::Number(0.0)) => false,
        Some(id) => id.as_str() != Some(""),
    }
}

/// One entry for each pull request, from links in the order in which they were seen.
pub(super) fn united<'a>(links: impl Iterator<Item = &'a Json>) -> Json {
    let mut entries: IndexMap<String, Object> = IndexMap::new();
    let mut identity_by_url: IndexMap<String, String> = IndexMap::new();
    for link in links.filter_map(Json::as_object) {
        let (Some(url), Some(_)) = (link.string("url"), link.string("checkedAt")) else {
            continue;
        };
        // A URL can pass to another pull request, so it never joins two links that both have an id.
        let may_join = |slot: &&String| {
            entries
                .get(*slot)
                .is_some_and(|entry| !has_id(entry) || !has_id(link))
        };
        let by_identity = Some(identity(link)).filter(|own| entries.contains_key(own));
        let slot = by_identity.or_else(|| identity_by_url.get(url).filter(may_join).cloned());

        let old = slot.as_ref().map(|slot| &entries[slot]);
        let old_url = old.and_then(|old| old.string("url")).map(str::to_owned);
        let entry = old.map_or_else(|| link.clone(), |old| joined(old, link));
        let new_slot = identity(&entry);
        if let Some(slot) = slot.filter(|slot| *slot != new_slot) {
            entries.shift_remove(&slot);
            for known in identity_by_url.values_mut().filter(|known| **known == slot) {
                known.clone_from(&new_slot);
            }
        }
        // The entry takes back the URL that it had, even if another link has used that since.
        for url in old_url.into_iter().chain([url.to_owned()]) {
            identity_by_url.insert(url, new_slot.clone());
        }
        entries.insert(new_slot, entry);
    }
    Json::Array(entries.into_values().map(Json::Object).collect())
}

/// The members of both, the loser's first.
fn joined(old: &Object, new: &Object) -> Object {
    // An unparseable time is `None`, which is earlier than any other.
    let new_wins = checked_ms(new) >= checked_ms(old);
    let (mut loser, winner) = if new_wins {
        (old.clone(), new)
    } else {
        (new.clone(), old)
    };
    loser.assign(winner.clone());
    loser
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each link is its host, id, URL and hour of checking. An empty id is none.
    fn unite(links: &[[&str; 4]]) -> Vec<String> {
        let parse = |[host, id, url, hour]: &[&str; 4]| {
            let id = if id.is_empty() {
                String::new()
            } else {
                format!(r#""id":"{id}","#)
            };
            Json::parse(&format!(
                r#"{{"host":"{host}",{id}"url":"{url}","checkedAt":"2026-01-05T{hour}:00:00Z"}}"#
            ))
        };
        let links: Vec<_> = links.iter().map(|link| parse(link).unwrap()).collect();
        let name = |link: &Object| {
            ["id", "url"]
                .map(|name| link.string(name).unwrap_or(""))
                .join("@")
        };
        united(links.iter())
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Json::as_object)
            .map(name)
            .collect()
    }

    #[test]
    fn a_link_is_known_by_its_id_or_else_by_any_url_that_it_had() {
        assert_eq!(
            unite(&[
                ["h", "1", "a", "10"],
                ["h", "2", "b", "10"],
                ["h", "1", "c", "10"]
            ]),
            ["1@c", "2@b"]
        );
        assert_eq!(
            unite(&[
                ["h", "1", "a", "11"],
                ["h", "1", "b", "10"],
                ["h", "", "b", "09"]
            ]),
            ["1@a"]
        );
        assert_eq!(
            unite(&[
                ["h", "1", "a", "10"],
                ["h", "2", "a", "10"],
                ["i", "1", "b", "10"]
            ])
            .len(),
            3
        );
        let gains_an_id = [
            ["h", "", "a", "10"],
            ["h", "", "b", "10"],
            ["h", "1", "a", "11"],
        ];
        assert_eq!(unite(&gains_an_id), ["@b", "1@a"]);
        assert_eq!(
            unite(&[&gains_an_id[..], &[["i", "", "b", "09"]]].concat()),
            ["@b", "1@a"]
        );
    }

    #[test]
    fn an_update_takes_a_link_s_old_url_back() {
        let links = [
            ["h", "1", "a", "10"],
            ["h", "2", "a", "11"],
            ["h", "1", "b", "12"],
            ["h", "", "a", "13"],
        ];
        assert_eq!(unite(&links), ["1@a", "2@a"]);
    }

    #[test]
    fn an_id_of_any_type_counts_unless_it_is_falsy() {
        let counts = |id: &str| has_id(&Object::parse(&format!(r#"{{"id":{id}}}"#)).unwrap());
        assert!(["7", "\"0\"", "true", "[]"].into_iter().all(counts));
        assert!(!["0", "\"\"", "false", "null"].into_iter().any(counts));
    }

    #[test]
    fn a_link_with_no_provider_is_github_s() {
        let of = |provider: &str| {
            identity(&Object::parse(&format!(r#"{{"provider":{provider},"url":"a"}}"#)).unwrap())
        };
        assert!(of("null") == of("\"github\"") && of("null") != of("\"gitlab\""));
    }
}
