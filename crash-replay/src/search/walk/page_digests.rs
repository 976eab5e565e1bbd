//! The digests of pages, each worked out once.
//!
//! A walk over a large file asks for thousands in a row, nearly all of them for a whole page just as one write
//! left it. Those lie side by side in one list, so that the walk does not wait for memory at each page.

use foldhash::HashMap;

use crate::search::history::History;
use crate::search::page::PageView;
use crate::{Digest, PAGE_BYTES};

pub(super) struct PageDigests {
    /// By cell, for its first two versions: a page that is written once has no other.
    plain: Vec<[[Option<Digest>; 2]; 2]>,
    /// By view and length.
    others: HashMap<(PageView, usize), Digest>,
}

impl PageDigests {
    pub fn new(history: &History) -> Self {
        Self {
            plain: vec![Default::default(); history.cells.len()],
            others: HashMap::default(),
        }
    }

    /// The digest of the first `len` bytes of a page.
    pub fn of(&mut self, history: &History, view: PageView, len: usize) -> Digest {
        let work_out = || {
            let mut page = [0; PAGE_BYTES as usize];
            history.render_page(view, &mut page[..len]);
            Digest::of_page(&page[..len], history.cells[view.cell].page_index())
        };
        let is_plain = len == PAGE_BYTES as usize
            && view.version < 2
            && view.reach == 1
            && !view.keeps_cut_bytes
            && view.stale_sectors.mask == 0;
        match is_plain {
            true => *self.plain[view.cell][view.version][usize::from(view.garbage)]
                .get_or_insert_with(work_out),
            false => *self.others.entry((view, len)).or_insert_with(work_out),
        }
    }
}
