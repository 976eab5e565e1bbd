//! Uniting the pull request links of commits. A link first known by its URL may later gain an id.

use indexmap::IndexMap;

use super::latest::instant_ms;
use crate::store::json::{Json, Object};

fn identity(link: &Object) -> String {
    let provider = link
        .get("provider")
        .filter(|provider| **provider != Json::Null);
    let provider = provider.map_or_else(|| "\"github\"".into(), Json::to_string);
    let (host, name) = (
        link.get("host").unwrap_or(&Json::Null),
        link.string("host")
            .and(link.string("id"))
            .or(link.string("url")),
    );
    format!("{provider},{host},{}", name.unwrap_or_default())
}

pub(super) fn united<'a>(links: impl Iterator<Item = &'a Json>) -> Json {
    let mut entries: IndexMap<String, Object> = IndexMap::new();
    let mut identity_by_url: IndexMap<&str, String> = IndexMap::new();
    for link in links.filter_map(Json::as_object) {
        let (Some(url), Some(_)) = (link.string("url"), link.string("checkedAt")) else {
            continue;
        };
        let by_url = identity_by_url.get(url).filter(|&slot| {
            entries
                .get(slot)
                .is_some_and(|entry| entry.string("id").and(link.string("id")).is_none())
        });
        let slot = Some(identity(link))
            .filter(|own| entries.contains_key(own))
            .or(by_url.cloned());
        let entry = slot
            .as_ref()
            .map_or_else(|| link.clone(), |slot| joined(&entries[slot], link));
        let new_slot = identity(&entry);
        if let Some(slot) = slot.filter(|slot| *slot != new_slot) {
            entries.shift_remove(&slot);
            identity_by_url
                .values_mut()
                .filter(|known| **known == slot)
                .for_each(|known| known.clone_from(&new_slot));
        }
        entries.insert(new_slot.clone(), entry);
        identity_by_url.insert(url, new_slot);
    }
    Json::Array(entries.into_values().map(Json::Object).collect())
}

/// The members of both, the loser's first.
fn joined(old: &Object, new: &Object) -> Object {
    // An unparseable time is `None`, which is earlier than any other.
    let new_wins = instant_ms(new.get("checkedAt")) >= instant_ms(old.get("checkedAt"));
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
    fn a_link_with_no_provider_is_github_s() {
        let of = |provider: &str| {
            identity(&Object::parse(&format!(r#"{{"provider":{provider},"url":"a"}}"#)).unwrap())
        };
        assert!(of("null") == of("\"github\"") && of("null") != of("\"gitlab\""));
    }
}
