//! The bytes of a file or of a write.
//!
//! Small contents are one buffer, which is fastest to read and to edit. Large ones are extents of shared
//! buffers, so that holes cost nothing, a written buffer is held once however many states show it, and two
//! states of one file are compared at the cost of their difference.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::extents::{Extent, Extents};
use super::{Digest, PAGE_BYTES};

/// Up to this many bytes, copying is cheaper than sharing.
const COPIED_BYTES_MAX: u64 = 64 << 10;

/// Bytes that are cheap to clone and remember their digest.
///
/// It dereferences to `[u8]`, which copies a large, edited content into one buffer. The methods here never do.
#[derive(Clone, Default)]
pub struct Content(Arc<Shared>);

#[derive(Clone, Default)]
struct Shared {
    /// All the bytes. For a sparse content, only once somebody has dereferenced it.
    buffer: OnceLock<Vec<u8>>,
    sparse: Option<Sparse>,
    digest: OnceLock<Digest>,
}

#[derive(Clone)]
struct Sparse {
    len: u64,
    /// The buffers are contents that are not sparse themselves.
    extents: Extents<Content>,
}

impl Content {
    /// One hole of `len` bytes.
    pub fn zeros(len: u64) -> Self {
        let mut zeros = Self::default();
        zeros.set_len(len);
        zeros
    }

    /// The number of bytes, holes included.
    pub fn len(&self) -> usize {
        match &self.0.sparse {
            Some(sparse) => sparse.len as usize,
            None => self.0.buffer.get().map_or(0, Vec::len),
        }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn end(&self) -> u64 {
        self.len() as u64
    }

    /// The stored bytes within `range`, in order, each run with its offset. All else is zeros.
    pub fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
        let end = range.end.min(self.end());
        let start = range.start.min(end);
        let whole = self.0.sparse.is_none().then(|| (0, &**self));
        let extents = self.0.sparse.iter().flat_map(move |sparse| {
            let touching = sparse.extents.touching(start..end);
            touching.map(|(offset, extent)| (offset, &extent.buffer[extent.within.clone()]))
        });
        let clip = move |(offset, bytes): (u64, _)| {
            let bytes: &[u8] = bytes;
            let from = start.max(offset);
            let to = end.min(offset + bytes.len() as u64);
            (from < to).then(|| {
                (
                    from,
                    &bytes[(from - offset) as usize..(to - offset) as usize],
                )
            })
        };
        whole.into_iter().chain(extents).filter_map(clip)
    }

    /// Fills as much of `buffer` as there is from `offset`, and returns how much that was.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(self.end().saturating_sub(offset) as usize);
        if self.0.sparse.is_some() {
            buffer[..count].fill(0);
        }
        for (at, run) in self.runs(offset..offset + count as u64) {
            buffer[(at - offset) as usize..][..run.len()].copy_from_slice(run);
        }
        count
    }

    /// As much of `range` as there is. It is copied only if it spans several runs.
    pub fn bytes(&self, range: Range<u64>) -> Cow<'_, [u8]> {
        let count = range.end.min(self.end()).saturating_sub(range.start) as usize;
        match self.runs(range.clone()).next() {
            Some((_, run)) if run.len() == count => Cow::Borrowed(run),
            _ => {
                let mut bytes = vec![0; count];
                self.read_at(range.start, &mut bytes);
                Cow::Owned(bytes)
            }
        }
    }

    /// As much of page `index` as there is.
    pub fn page(&self, index: u64) -> Cow<'_, [u8]> {
        self.bytes(index * PAGE_BYTES..(index + 1) * PAGE_BYTES)
    }

    /// The indices of the pages that are not wholly a hole, in order.
    fn stored_pages(&self) -> Vec<u64> {
        let pages_of = |(offset, run): (u64, &[u8])| {
            offset / PAGE_BYTES..(offset + run.len() as u64).div_ceil(PAGE_BYTES)
        };
        let mut pages: Vec<u64> = self.runs(0..u64::MAX).flat_map(pages_of).collect();
        pages.dedup();
        pages
    }

    /// The sum of the digests of its length and its pages.
    pub fn digest(&self) -> Digest {
        *self.0.digest.get_or_init(|| {
            let pages = self.stored_pages().into_iter();
            let digests = pages.map(|index| Digest::of_page(&self.page(index), index));
            digests.fold(Digest::of_len(self.end()), Digest::plus)
        })
    }

    /// The indices of the pages in which the two differ, in order. What lies past an end counts as zeros, so
    /// compare the lengths too. Holes and buffers that both share are skipped unread.
    pub fn pages_differing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u64> + 'a {
        let mut edges = Vec::new();
        if !Arc::ptr_eq(&self.0, &other.0) {
            let runs = self.runs(0..u64::MAX).chain(other.runs(0..u64::MAX));
            edges.extend(runs.flat_map(|(offset, run)| [offset, offset + run.len() as u64]));
        }
        edges.sort_unstable();
        edges.dedup();

        // Between two edges, each side is one run or one hole.
        let mut suspects = Vec::new();
        for pair in edges.windows(2) {
            let address = |it: &Self| it.runs(pair[0]..pair[1]).next().map(|run| run.1.as_ptr());
            if address(self) != address(other) {
                suspects.extend(pair[0] / PAGE_BYTES..pair[1].div_ceil(PAGE_BYTES));
            }
        }
        suspects.dedup();
        suspects.into_iter().filter(move |index| {
            let ours = self.page(*index);
            let theirs = other.page(*index);
            let common = ours.len().min(theirs.len());
            let mut excess = ours[common..].iter().chain(&theirs[common..]);
            ours[..common] != theirs[..common] || excess.any(|byte| *byte != 0)
        })
    }

    /// Cuts it, or grows it with zeros.
    pub fn set_len(&mut self, len: u64) {
        if len == self.end() {
            return;
        }
        if len <= COPIED_BYTES_MAX && len < self.end() {
            *self = Self::from(&*self.bytes(0..len));
        } else if let Some(buffer) = self.buffer_to_edit(len) {
            buffer.resize(len as usize, 0);
        } else {
            let sparse = self.sparse_to_edit();
            sparse.extents.punch(len..u64::MAX);
            sparse.len = len;
        }
    }

    /// Writes a copy of `bytes` at `offset`, growing as needed.
    pub fn write_bytes(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        match self.buffer_to_edit(end) {
            Some(buffer) => {
                buffer.resize(buffer.len().max(end as usize), 0);
                buffer[offset as usize..end as usize].copy_from_slice(bytes);
            }
            None => self.share(offset, &Self::from(bytes), 0..bytes.len() as u64),
        }
    }

    /// Writes the part `range` of `source` at `offset`, growing as needed. A large part is shared, not copied.
    pub fn write(&mut self, offset: u64, source: &Self, range: Range<u64>) {
        assert!(range.end <= source.end(), "the range lies in the source");
        let count = range.end - range.start;
        if count <= COPIED_BYTES_MAX
            && let Some(buffer) = self.buffer_to_edit(offset + count)
        {
            buffer.resize(buffer.len().max((offset + count) as usize), 0);
            source.read_at(
                range.start,
                &mut buffer[offset as usize..][..count as usize],
            );
        } else {
            self.share(offset, source, range);
        }
    }

    fn share(&mut self, offset: u64, source: &Self, range: Range<u64>) {
        let end = offset + (range.end - range.start);
        let target = self.sparse_to_edit();
        target.extents.punch(offset..end);
        target.len = target.len.max(end);
        match &source.0.sparse {
            Some(sparse) => {
                for (at, extent) in sparse.extents.within(range.clone()) {
                    target.extents.fill(offset + (at - range.start), extent);
                }
            }
            None => {
                let extent = Extent {
                    buffer: source.clone(),
                    within: range.start as usize..range.end as usize,
                };
                target.extents.fill(offset, extent);
            }
        }
    }

    /// The one buffer, for an edit that reaches `end`, unless that would copy or allocate much.
    fn buffer_to_edit(&mut self, end: u64) -> Option<&mut Vec<u8>> {
        let len = self.end();
        let has_buffer = self.0.sparse.is_none() || self.0.buffer.get().is_some();
        let is_small = len.max(end) <= COPIED_BYTES_MAX;
        let is_ours = Arc::get_mut(&mut self.0).is_some();
        let grows_little = end <= len + COPIED_BYTES_MAX;
        if !(has_buffer && (is_small || is_ours && grows_little)) {
            return None;
        }
        let shared = Arc::make_mut(&mut self.0);
        shared.digest.take();
        shared.sparse = None;
        shared.buffer.get_or_init(Vec::new);
        shared.buffer.get_mut()
    }

    fn sparse_to_edit(&mut self) -> &mut Sparse {
        let sparse = match Arc::get_mut(&mut self.0).and_then(|ours| ours.sparse.take()) {
            Some(sparse) => sparse,
            None => self
                .0
                .sparse
                .clone()
                .unwrap_or_else(|| self.as_one_extent()),
        };
        self.0 = Arc::default();
        let shared = Arc::get_mut(&mut self.0).expect("just made");
        shared.sparse.insert(sparse)
    }

    fn as_one_extent(&self) -> Sparse {
        let mut extents = Extents::new();
        let whole = Extent {
            buffer: self.clone(),
            within: 0..self.len(),
        };
        extents.fill(0, whole);
        Sparse {
            len: self.end(),
            extents,
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Shared {
            buffer: bytes.into(),
            ..Shared::default()
        }))
    }
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl Deref for Content {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        self.0.buffer.get_or_init(|| match self.0.sparse {
            Some(_) => self.bytes(0..u64::MAX).into_owned(),
            None => Vec::new(),
        })
    }
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        if Arc::ptr_eq(&self.0, &other.0) {
            true
        } else if self.0.sparse.is_none() && other.0.sparse.is_none() {
            **self == **other
        } else {
            self.len() == other.len() && self.pages_differing_from(other).next().is_none()
        }
    }
}

impl Eq for Content {}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES_MAX: u64 = 80;
        let start = self.bytes(0..SHOWN_BYTES_MAX);
        write!(f, "\"{}\" ({} bytes)", start.escape_ascii(), self.len())
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        super::encode(&self.bytes(0..u64::MAX), serializer)
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::decode(deserializer).map(Self::from)
    }
}
