//! How large inputs are divided up. No size changes what is stored or read, only how fast.
//!
//! They are values and not constants so that the gate can draw them small. A file of a few lines then
//! takes the paths that otherwise only a large one would.

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "verify", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "verify", serde(default))]
pub(crate) struct Sizes {
    /// One read or write of a file that is gone through from end to end.
    pub piece_bytes: u64,
    /// A look at how a file starts, or for the end of a line. At most a piece.
    pub glance_bytes: u64,
    /// What one core reads of a queue at a time.
    pub queue_part_bytes: u64,
    /// What one core reads of a day or a month at a time.
    pub ledger_part_bytes: u64,
    /// How much of a ledger a settle holds at a time, unless one day or month is larger.
    pub ledger_group_bytes: u64,
    /// Days that are this large together are written and synced by several threads.
    pub parallel_write_bytes: u64,
    /// How much of the journals maintenance holds. The rest is read again, work by work.
    pub held_journal_bytes: usize,
    /// Lines that start within this distance of each other are fetched by one read.
    pub window_bytes: u64,
    /// A gap this long between two such lines is not read, since another call costs less.
    pub gap_bytes: u64,
    /// The most that a row log holds back, and writes at once.
    pub log_write_bytes: usize,
    /// Lookups that are made together, so that their cache misses overlap.
    pub lookups_per_group: usize,
    /// How many restored events are kept for paging.
    pub cached_events: usize,
    /// How many threads read the parts of a file, or write days. `None` leaves it to the store.
    pub workers: Option<usize>,
    /// How many of those are started. The others fail to, as at the limit on processes.
    pub threads_max: usize,
}

impl Sizes {
    pub(crate) const REAL: Sizes = Sizes {
        // Small enough to stay in the processor's cache, large enough to make calls rare.
        piece_bytes: 256 << 10,
        glance_bytes: 4096,
        // At least a piece, by which a reader judges the format. Larger parts cost the allocator huge pages.
        queue_part_bytes: 256 << 10,
        ledger_part_bytes: 256 << 10,
        ledger_group_bytes: 8 << 20,
        parallel_write_bytes: 1 << 20,
        held_journal_bytes: 4 << 20,
        window_bytes: 256 << 10,
        gap_bytes: 4096,
        log_write_bytes: 4 << 20,
        lookups_per_group: 64,
        cached_events: 10_000,
        workers: None,
        threads_max: usize::MAX,
    };
}

impl Default for Sizes {
    fn default() -> Sizes {
        Sizes::REAL
    }
}
