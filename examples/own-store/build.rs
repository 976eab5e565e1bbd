//! Makes copies of the log with one bug each, for `tests/kv_log/bugs.rs`.

use std::path::PathBuf;
use std::{env, fs, io};

/// A name, a piece of the source, and what takes its place.
const BUGS: [(&str, &str, &str); 9] = [
    ("lock_missing", "lock.lock()?;", ""),
    ("put_not_synced", "log.sync_data()?;", ""),
    ("temporary_file_not_synced", "temporary.sync_all()?;", ""),
    ("folder_not_synced", "File::open(dir)?.sync_all()?;", ""),
    ("torn_tail_kept", "&bytes[..whole]", "&bytes"),
    (
        "failed_sync_retried",
        "log.sync_data()?;",
        "log.sync_data().or_else(|_| log.sync_data())?;",
    ),
    (
        "short_write_not_rolled_back",
        "log.set_len(len)?;",
        "let _ = len;",
    ),
    (
        "parser_panics",
        "rest.get(..u32::from_le_bytes(*len) as usize)?",
        "&rest[..u32::from_le_bytes(*len) as usize]",
    ),
    (
        "pages_trusted_after_a_failed_sync",
        "let log = replace_log(dir, &bytes[..whole])?;",
        "let log = File::options().create(true).append(true).open(dir.join(LOG))?;
        log.set_len(whole as u64)?;
        log.sync_all()?;
        File::open(dir)?.sync_all()?;",
    ),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/log.rs");
    let source = fs::read_to_string("src/log.rs")?;
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for (name, right, wrong) in BUGS {
        assert_eq!(source.matches(right).count(), 1, "{name} has one place");
        fs::write(out.join(name), source.replace(right, wrong))?;
    }
    Ok(())
}
