//! JavaScript's `Map`.

use std::collections::BTreeMap;

/// A map in which a key keeps the place of its first insertion.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ordered<V> {
    places: BTreeMap<String, usize>,
    /// A removed entry leaves `None`, so that places stay valid.
    entries: Vec<Option<(String, V)>>,
}

impl<V> Default for Ordered<V> {
    fn default() -> Self {
        Self {
            places: BTreeMap::new(),
            entries: Vec::new(),
        }
    }
}

impl<V> Ordered<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.entries[*self.places.get(key)?]
            .as_ref()
            .map(|(_, value)| value)
    }

    pub fn set(&mut self, key: String, value: V) {
        let place = *self.places.entry(key.clone()).or_insert_with(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[place] = Some((key, value));
    }

    pub fn remove(&mut self, key: &str) {
        if let Some(place) = self.places.remove(key) {
            self.entries[place] = None;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, V)> {
        self.entries.iter().flatten()
    }

    pub fn into_values(self) -> Vec<V> {
        self.entries
            .into_iter()
            .flatten()
            .map(|(_, value)| value)
            .collect()
    }
}
