//! Histories restored lately, so that reading a page again does not decode its owners again.
//!
//! Once the cache is full, a history gets in only at its second miss. Otherwise one pass over a long
//! history would push out all that is in use, and spend more on the cache than on decoding.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use hashlink::LruCache;

use super::history::History;
use super::{Event, Rules, StoredEvent};

const UTF16_UNITS_MAX: usize = 8_000_000;

pub(super) struct Cache {
    records_max: usize,
    by_owner_id: LruCache<String, Entry>,
    records: usize,
    units: usize,
    /// Hashes of owner ids that were turned away lately. Each has one slot, where the latest stays.
    turned_away: Vec<u64>,
}

struct Entry {
    metadata: String,
    data: String,
    /// Decoding checked the owner's place too.
    sequence: i64,
    history: Arc<History>,
    records: usize,
    units: usize,
}

impl Cache {
    pub(super) fn holding(records_max: usize) -> Cache {
        Cache {
            records_max,
            by_owner_id: LruCache::new_unbounded(),
            records: 0,
            units: 0,
            turned_away: Vec::new(),
        }
    }

    /// The history of `owner`, whose metadata is `metadata`.
    pub(super) fn history(
        &mut self,
        owner: &StoredEvent,
        metadata: &str,
        rules: &dyn Rules,
    ) -> Result<Arc<History>, String> {
        let event = &owner.event;
        if let Some(entry) = self.by_owner_id.get(&event.id) {
            if entry.sequence == event.sequence
                && rules.is_cache_hit(&entry.metadata, &entry.data, owner)
            {
                return Ok(entry.history.clone());
            }
            let stale = self.by_owner_id.remove(&event.id);
            self.release(stale);
        }
        let history = Arc::new(History::decode(metadata, event)?);
        self.offer(event, metadata, &history);
        Ok(history)
    }

    fn offer(&mut self, owner: &Event, metadata: &str, history: &Arc<History>) {
        let records = history.records.len() + 1;
        let is_out_of_records = self.records + records > self.records_max;
        if records > self.records_max || (is_out_of_records && !self.has_missed_before(&owner.id)) {
            return;
        }
        let restored = history.records.iter().map(|record| record.data.as_str());
        let texts = restored.chain([metadata, &owner.data]);
        let units = texts.map(utf16_units).sum::<usize>();
        if units > UTF16_UNITS_MAX {
            return;
        }
        while self.records + records > self.records_max || self.units + units > UTF16_UNITS_MAX {
            let oldest = self.by_owner_id.remove_lru().map(|(_, entry)| entry);
            self.release(oldest);
        }
        self.records += records;
        self.units += units;
        let entry = Entry {
            metadata: metadata.into(),
            data: owner.data.clone(),
            sequence: owner.sequence,
            history: history.clone(),
            records,
            units,
        };
        self.by_owner_id.insert(owner.id.clone(), entry);
    }

    /// Also notes this miss. A wrong answer costs only time.
    fn has_missed_before(&mut self, owner_id: &str) -> bool {
        self.turned_away.resize(self.records_max, 0);
        let hash = FixedState::default().hash_one(owner_id);
        let slot = &mut self.turned_away[hash as usize % self.records_max];
        std::mem::replace(slot, hash) == hash
    }

    fn release(&mut self, removed: Option<Entry>) {
        let entry = removed.expect("only entries that are there are removed");
        self.records -= entry.records;
        self.units -= entry.units;
    }
}

fn utf16_units(text: &str) -> usize {
    if text.is_ascii() {
        return text.len();
    }
    // A character's first byte says whether it takes one unit or two.
    let units = |byte: u8| usize::from(!(0x80..0xc0).contains(&byte)) + usize::from(byte >= 0xf0);
    text.bytes().map(units).sum()
}

#[cfg(test)]
mod tests {
    const RECORDS_MAX: usize = crate::store::sizes::Sizes::REAL.cached_events;

    use super::super::{Original, line};
    use super::*;

    const METADATA: &str = r#"[1,2,0,[1,[["s",1,0,"item/started",null,[{},["text"],[]]]]]]"#;

    fn look_up(cache: &mut Cache, id: usize, text: &str) -> Arc<History> {
        let row = format!(
            r#"{{"id":"{id}","thread_id":"t","sequence":1,"type":"item/completed","data":{{"text":"{text}"}}}}"#
        );
        let mut owner = line::parse(&row).unwrap().row;
        owner.completed_item_history = Some(METADATA.into());
        cache.history(&owner, METADATA, &Original).unwrap()
    }

    #[test]
    fn a_hit_needs_the_same_text() {
        let mut cache = Cache::holding(RECORDS_MAX);
        let first = look_up(&mut cache, 0, "a");
        assert!(Arc::ptr_eq(&first, &look_up(&mut cache, 0, "a")));
        assert_eq!(
            look_up(&mut cache, 0, "b").records[0].data,
            r#"{"text":"b"}"#
        );
        assert_eq!(cache.records, 2);
    }

    #[test]
    fn the_least_recently_used_makes_room_for_what_has_missed_twice() {
        let mut cache = Cache::holding(RECORDS_MAX);
        for id in (0..RECORDS_MAX / 2).chain([0, RECORDS_MAX]) {
            look_up(&mut cache, id, "a");
        }
        assert!(cache.by_owner_id.contains_key("1"));
        look_up(&mut cache, RECORDS_MAX, "a");
        assert_eq!(cache.records, RECORDS_MAX);
        assert!(cache.by_owner_id.contains_key("0") && !cache.by_owner_id.contains_key("1"));
    }

    #[test]
    fn text_is_bounded_in_utf16_units_and_an_oversized_entry_evicts_nothing() {
        let mut cache = Cache::holding(RECORDS_MAX);
        // Each text is held twice: in the owner's data and in the restored payload.
        let most = "é".repeat(UTF16_UNITS_MAX / 3);
        look_up(&mut cache, 0, &most);
        look_up(&mut cache, 1, &"a".repeat(UTF16_UNITS_MAX / 2));
        assert!(cache.by_owner_id.contains_key("0") && cache.by_owner_id.len() == 1);
        look_up(&mut cache, 2, &most);
        assert!(cache.by_owner_id.contains_key("2") && cache.by_owner_id.len() == 1);
    }

    #[test]
    fn entries_may_fill_the_cache_exactly() {
        let units_of = |text: &str| {
            let mut cache = Cache::holding(RECORDS_MAX);
            look_up(&mut cache, 0, text);
            cache.units
        };
        let mut cache = Cache::holding(RECORDS_MAX);
        let empty = units_of("");
        assert_eq!(units_of("a🙂") - empty, 6);
        look_up(&mut cache, 0, "");
        look_up(&mut cache, 1, &"a".repeat(UTF16_UNITS_MAX / 2 - empty));
        assert_eq!((cache.by_owner_id.len(), cache.units), (2, UTF16_UNITS_MAX));
        look_up(&mut cache, 2, "");
        assert_eq!((cache.by_owner_id.len(), cache.units), (2, UTF16_UNITS_MAX));
    }
}
