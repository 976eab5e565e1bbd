//! An ordered map whose clones share a base and keep their own edits on top.
//!
//! Cloning and comparing therefore cost as much as the edits, however large the base is.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(super) struct Layered<K, V> {
    base: Arc<BTreeMap<K, V>>,
    /// Sorted by key. `None` hides an entry of the base.
    edits: Vec<(K, Option<V>)>,
}

impl<K, V> Default for Layered<K, V> {
    fn default() -> Self {
        Self {
            base: Arc::default(),
            edits: Vec::new(),
        }
    }
}

impl<K: Ord + Clone, V: Clone> Layered<K, V> {
    fn edit_position<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        self.edits
            .binary_search_by(|(edited, _)| edited.borrow().cmp(key))
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self.edit_position(key) {
            Ok(position) => self.edits[position].1.as_ref(),
            Err(_) => self.base.get(key),
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let position = match self.edit_position(key) {
            Ok(position) => position,
            Err(_) if Arc::strong_count(&self.base) == 1 => {
                return Arc::make_mut(&mut self.base).get_mut(key);
            }
            Err(position) => {
                self.edits
                    .insert(position, (key.clone(), Some(self.base.get(key)?.clone())));
                position
            }
        };
        self.edits[position].1.as_mut()
    }

    /// Inserts, replaces, or with `None` removes.
    pub fn set(&mut self, key: K, value: Option<V>) {
        let needs_edit = value.is_some() || self.base.contains_key(&key);
        match self.edit_position(&key) {
            Ok(position) if needs_edit => self.edits[position].1 = value,
            Ok(position) => drop(self.edits.remove(position)),
            Err(_) if Arc::strong_count(&self.base) == 1 => {
                let base = Arc::make_mut(&mut self.base);
                match value {
                    Some(value) => base.insert(key, value),
                    None => base.remove(&key),
                };
            }
            Err(position) if needs_edit => self.edits.insert(position, (key, value)),
            Err(_) => {}
        }
    }

    /// Entries in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let mut base = self.base.iter().peekable();
        let mut edits = self.edits.iter().peekable();
        std::iter::from_fn(move || {
            while let Some((key, value)) =
                edits.next_if(|edit| base.peek().is_none_or(|next| edit.0 <= *next.0))
            {
                base.next_if(|(hidden, _)| *hidden == key);
                if let Some(value) = value {
                    return Some((key, value));
                }
            }
            base.next()
        })
    }

    /// Every key whose value may differ between the two maps, in order.
    pub fn keys_that_may_differ<'a>(&'a self, other: &'a Self) -> Vec<&'a K> {
        let mut keys: Vec<&K> = self
            .edits
            .iter()
            .chain(&other.edits)
            .map(|(key, _)| key)
            .collect();
        if !Arc::ptr_eq(&self.base, &other.base) {
            keys.extend(self.base.keys().chain(other.base.keys()));
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
