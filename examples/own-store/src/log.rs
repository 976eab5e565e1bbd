// One log of checksummed records, of which the last for each key wins.
//
// - A change is acknowledged once its record is synced.
// - The log ends at its first record that is not whole.
// - One process at a time has the store open. Any other waits for it.
// - After an error that leaves the file in doubt, the store refuses changes until it is opened anew.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

const LOG: &str = "log";
const TEMPORARY: &str = "log.new";

/// A map of strings that survives a loss of power.
pub struct KvLog {
    dir: PathBuf,
    entries: BTreeMap<String, String>,
    /// `None` while the file is in doubt.
    log: Option<File>,
    /// The folder, which stays locked until this is closed.
    _lock: File,
}

impl KvLog {
    /// Opens or creates the store in `dir`, and recovers it.
    pub fn open(dir: &Path) -> io::Result<KvLog> {
        let lock = File::open(dir)?;
        lock.lock()?;
        let bytes = match fs::read(dir.join(LOG)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let mut entries = BTreeMap::new();
        let mut whole = 0;
        while let Some((text, len)) = decode(&bytes[whole..]) {
            match text.split_once('=') {
                Some((key, value)) => entries.insert(key.into(), value.into()),
                None => entries.remove(text),
            };
            whole += len;
        }
        // What we have just read may be only in the page cache. If a sync of it once failed, no later
        // sync will write it, so it has to be written again.
        let log = replace_log(dir, &bytes[..whole])?;
        Ok(KvLog {
            dir: dir.into(),
            entries,
            log: Some(log),
            _lock: lock,
        })
    }

    /// Every key with its value.
    pub fn entries(&self) -> &BTreeMap<String, String> {
        &self.entries
    }

    /// Sets a key, which must not contain `=`.
    pub fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        self.append(&encode(&format!("{key}={value}")))?;
        self.entries.insert(key.into(), value.into());
        Ok(())
    }

    /// Removes a key.
    pub fn delete(&mut self, key: &str) -> io::Result<()> {
        self.append(&encode(key))?;
        self.entries.remove(key);
        Ok(())
    }

    /// Rewrites the log with one record for each key.
    pub fn compact(&mut self) -> io::Result<()> {
        self.take_log()?;
        let entries = self.entries.iter();
        let records = entries.flat_map(|(key, value)| encode(&format!("{key}={value}")));
        self.log = Some(replace_log(&self.dir, &records.collect::<Vec<u8>>())?);
        Ok(())
    }

    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let mut log = self.take_log()?;
        let len = log.metadata()?.len();
        if let Err(error) = log.write_all(record) {
            // A part of the record would hide every record after it.
            log.set_len(len)?;
            self.log = Some(log);
            return Err(error);
        }
        log.sync_data()?;
        self.log = Some(log);
        Ok(())
    }

    /// Whoever takes the file puts it back only once its content is certain again.
    fn take_log(&mut self) -> io::Result<File> {
        let log = self.log.take();
        log.ok_or_else(|| io::Error::other("open the store anew after an I/O error"))
    }
}

/// Makes `bytes` the log, in one step that a crash cannot divide, and opens it for appending.
fn replace_log(dir: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut temporary = File::create(dir.join(TEMPORARY))?;
    temporary.write_all(bytes)?;
    temporary.sync_all()?;
    fs::rename(dir.join(TEMPORARY), dir.join(LOG))?;
    File::open(dir)?.sync_all()?;
    File::options().append(true).open(dir.join(LOG))
}

/// A record is its text's length and checksum, four bytes each, and then the text.
fn encode(text: &str) -> Vec<u8> {
    let len = text.len() as u32;
    let sum = checksum(text.as_bytes());
    [&len.to_le_bytes(), &sum.to_le_bytes(), text.as_bytes()].concat()
}

/// The text of the first record, and the record's length. `None` unless it is whole.
fn decode(bytes: &[u8]) -> Option<(&str, usize)> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let text = rest.get(..u32::from_le_bytes(*len) as usize)?;
    if checksum(text) != u32::from_le_bytes(*sum) {
        return None;
    }
    Some((str::from_utf8(text).ok()?, 8 + text.len()))
}

/// FNV-1a. That of no bytes is not zero, so a hole in the file is no record.
fn checksum(bytes: &[u8]) -> u32 {
    let mix = |sum: u32, byte: &u8| (sum ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, mix)
}
