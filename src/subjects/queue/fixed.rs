//! The queue's fixed cases.

use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crashgate_gate::compare::same_lines;
use crashgate_gate::{Env, FixedCase, Profile, Result, Suite};
use crashgate_vfs::{Action, Layer, OnStep, Step};
use rustix::io::Errno;

use super::{FILE, dead_lease, row};
use crate::Batch;
use crate::queue::{LEASE_NAME, Queue};
use crate::store::disk::Disk;
use crate::store::lease::LeaseKind;
use crate::subjects::fixed::{
    Clock, LAST_MS, NEW_FOLDERS, REAL_SIZE, RIGHTS, STANDING_LEASES, WRONG_FILES, ensure,
    keeps_rights, lease_files_stand, put, refuses, set_modified, syncs_new_folders,
    with_each_wrong_file,
};
use crate::subjects::jsonl;
use crate::subjects::overtaking::{self, Overtaking};

const LINE_BYTES_MAX: usize = 64 << 20;

pub(super) const ALL: &[FixedCase] = &[
    FixedCase {
        name: REAL_SIZE,
        suite: Suite::Model,
        run: real_size,
    },
    FixedCase {
        name: "lines at the limits of length and depth",
        suite: Suite::Model,
        run: limits,
    },
    FixedCase {
        name: "the doctor names each broken rule",
        suite: Suite::Model,
        run: doctor,
    },
    FixedCase {
        name: WRONG_FILES,
        suite: Suite::Fuzz,
        run: wrong_files,
    },
    FixedCase {
        name: "input that ends in an error is no batch",
        suite: Suite::Faults,
        run: failing_input,
    },
    FixedCase {
        name: NEW_FOLDERS,
        suite: Suite::Crash,
        run: new_folders,
    },
    FixedCase {
        name: RIGHTS,
        suite: Suite::Model,
        run: rights,
    },
    FixedCase {
        name: STANDING_LEASES,
        suite: Suite::Locks,
        run: standing_leases,
    },
    FixedCase {
        name: "a writer that ignores the lock, during a compaction",
        suite: Suite::Locks,
        run: lawless_writer,
    },
    FixedCase {
        name: overtaking::NAME,
        suite: Suite::Locks,
        run: overtaken,
    },
    FixedCase {
        name: "a link that is pointed elsewhere under an open handle",
        suite: Suite::Locks,
        run: repointed_link,
    },
];

fn queue_on(disk: Disk, env: &Env) -> Queue {
    Queue::on(disk, env.path().join(FILE)).keyed_by(["id"])
}

fn queue(env: &Env) -> Queue {
    queue_on(Disk::over(env.vfs()), env)
}

fn one_row() -> Batch {
    Batch::from_lines([row("a", 1)])
}

/// Enough keys for a hash of 32 bits to collide, with every third one written again.
fn real_size(env: &Env, profile: Profile) -> Result<()> {
    let keys = profile.pick([300_000, 1_500_000, 3_000_000]);
    let version = |key: u32, total| match key % 1000 {
        1 => format!(r#"{{"keyless":{key}}}"#),
        _ => row(&format!("key {key}"), total),
    };
    let is_repeated = |key: &u32| key.is_multiple_of(3) && key % 1000 != 1;
    let first = (0..keys).map(|key| version(key, 1));
    let repeats = || (0..keys).filter(is_repeated).map(|key| version(key, 2));
    // With no last newline, the append copies the whole file.
    put(&env.path().join(FILE), jsonl(first).trim_end())?;
    let queue = queue(env);
    queue.append(&Batch::read("the batch", jsonl(repeats()).as_bytes())?)?;

    let kept = (0..keys)
        .filter(|key| !is_repeated(key))
        .map(|key| version(key, 1));
    let expected: Vec<String> = kept.chain(repeats()).collect();
    same_lines("a read", &expected, &queue.read()?)?;
    queue.compact()?;
    let compacted = fs::read(env.path().join(FILE))?;
    ensure(
        compacted == jsonl(expected).as_bytes(),
        "the compacted file is not the last row of each key",
    )
}

fn limits(env: &Env, profile: Profile) -> Result<()> {
    let path = env.path().join(FILE);
    let queue = queue(env);
    let nested = |levels: usize| {
        format!(
            r#"{{"id":"deep","v":{}{}}}"#,
            "[".repeat(levels - 1),
            "]".repeat(levels - 1)
        )
    };
    refuses("a row of 257 levels", env.path(), || {
        queue.append(&Batch::from_lines([nested(257)]))
    })?;

    let padded = |len: usize| row(&"x".repeat(len - row("", 1).len()), 1);
    let longest = padded(profile.pick([3 << 20, LINE_BYTES_MAX, LINE_BYTES_MAX]));
    let rows = [row("a", 0), longest, nested(256), row("a", 1)];
    queue.append(&Batch::read("the batch", jsonl(&rows).as_bytes())?)?;
    queue.compact()?;
    same_lines("a read", &rows[1..], &queue.read()?)?;
    if profile == Profile::Quick {
        return Ok(());
    }

    // A row that no reader would take must not get in.
    let too_long = jsonl([padded(LINE_BYTES_MAX + 1)]);
    put(&path, jsonl([row("b", 1)]))?;
    refuses("a row past the limit", env.path(), || {
        queue.append(&Batch::read("the batch", too_long.as_bytes())?)
    })?;
    refuses("a row past the limit", env.path(), || {
        queue.append(&Batch::from_lines([too_long.trim_end()]))
    })?;
    // A power cut in a large append leaves a run of zeros, which may be longer than any line.
    fs::File::options()
        .write(true)
        .open(&path)?
        .set_len(LINE_BYTES_MAX as u64 + (1 << 20))?;
    queue.append(&one_row())?;
    Ok(same_lines(
        "after a long run of zeros, a read",
        &[row("b", 1), row("a", 1)],
        &queue.read()?,
    )?)
}

/// Whether a user compacts, or mends a row first, goes by what it says.
fn doctor(env: &Env, _: Profile) -> Result<()> {
    let path = env.path().join(FILE);
    let row = |minute: u8, counts: &str| {
        format!(
            r#"{{"source":"s","model":"m","hour_start":"2026-10-01T10:{minute:02}:00Z",{counts}}}"#
        )
    };
    let sound = row(30, r#""input_tokens":1,"output_tokens":2,"total_tokens":3"#);
    for (line, problem) in [
        (
            row(0, r#""input_tokens":-1,"total_tokens":-1"#),
            "is negative",
        ),
        (row(0, r#""input_tokens":"1""#), "is not a number"),
        (
            row(0, r#""input_tokens":1,"total_tokens":2"#),
            "add up to 1",
        ),
        (row(15, r#""total_tokens":0"#), "30-minute"),
    ] {
        put(&path, jsonl([&sound, &line]))?;
        let found = Queue::at(&path).doctor()?;
        let is_named = matches!(&found.examples[..], [only] if only.contains("line 2") && only.contains(problem));
        ensure(
            is_named && !found.is_healthy(),
            format!("of {line}, the doctor says {:?}", found.examples),
        )?;
    }
    for rows in [4999, 5000] {
        put(&path, jsonl(vec![&sound; rows]))?;
        let found = Queue::at(&path).doctor()?;
        ensure(
            found.is_healthy() && found.figures.compaction_recommended() == (rows == 5000),
            format!("of {rows} sound rows with one key, the doctor says {found:?}"),
        )?;
    }
    Ok(())
}

fn wrong_files(env: &Env, _: Profile) -> Result<()> {
    let queue = queue(env);
    with_each_wrong_file(&env.path().join(FILE), |what| {
        refuses(&format!("a read of {what}"), env.path(), || queue.read())?;
        refuses(&format!("an append to {what}"), env.path(), || {
            queue.append(&one_row())
        })?;
        refuses(&format!("a compaction of {what}"), env.path(), || {
            queue.compact()
        })
    })?;
    let unmounted = env.path().join("folder");
    std::os::unix::fs::symlink("unmounted", &unmounted)?;
    let below_the_link = Queue::on(Disk::over(env.vfs()), unmounted.join(FILE));
    refuses("a read below a link that leads nowhere", env.path(), || {
        below_the_link.read()
    })?;
    let pipe = env.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU)
        .map_err(io::Error::from)?;
    ensure(
        Queue::on(Disk::over(env.vfs()), pipe.clone())
            .read()
            .is_err(),
        "a pipe reads as a queue",
    )?;
    fs::remove_file(pipe)?;

    put(
        &env.path().join(FILE),
        jsonl([&row("a", 1), "[{}]", "null", &row("a", 2)]),
    )?;
    refuses(
        "a compaction that would make the file an array",
        env.path(),
        || queue.compact(),
    )?;
    // With no key, no row replaces another.
    let rows = [row("a", 1), row("a", 1)];
    put(&env.path().join(FILE), jsonl(&rows))?;
    Ok(same_lines(
        "a read with no key",
        &rows,
        &queue.keyed_by([""; 0]).read()?,
    )?)
}

fn failing_input(_: &Env, _: Profile) -> Result<()> {
    struct Failing(i32);
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::from_raw_os_error(self.0))
        }
    }
    const ERRNO_MAX: i32 = 133;
    let first_line = jsonl([row("a", 1)]);
    // An interrupted read is rightly made again.
    for errno in (1..=ERRNO_MAX).filter(|&errno| errno != Errno::INTR.raw_os_error()) {
        let input = BufReader::new(first_line.as_bytes().chain(Failing(errno)));
        ensure(
            Batch::read("the batch", input).is_err(),
            format!("the error {errno} is taken for the end of the input"),
        )?;
    }
    Ok(())
}

fn new_folders(env: &Env, _: Profile) -> Result<()> {
    syncs_new_folders(env, |disk, folder| {
        Queue::on(disk, folder.join(FILE)).append(&one_row())
    })
}

fn rights(env: &Env, _: Profile) -> Result<()> {
    let path = env.path().join(FILE);
    put(&path, row("a", 0))?;
    keeps_rights(&path, &path, || {
        Ok(queue(env).append(&one_row()).map(drop)?)
    })?;
    keeps_rights(&path, &path, || Ok(queue(env).compact().map(drop)?))
}

fn standing_leases(env: &Env, _: Profile) -> Result<()> {
    let (clock, disk) = Clock::with_disk(env);
    let write = |patience| {
        queue_on(disk.clone(), env)
            .waiting(patience)
            .append(&one_row())
    };
    let lease = env.path().join(LEASE_NAME);
    // It ages by its file alone, since a holder renews it without writing to it.
    let age = |claim: &mut serde_json::Value, since_ms| {
        claim["startedAt"] = "2001-01-01T00:00:00.000Z".into();
        since_ms
    };
    lease_files_stand(&lease, &clock, 30 * 60_000, age, write)?;

    put(&lease, dead_lease())?;
    let takeover = env.path().join("sync.lock.takeover");
    fs::create_dir(&takeover)?;
    set_modified(&takeover, clock.ms() - 60_000 + LAST_MS)?;
    clock.expect_wait("another waiter's takeover", LAST_MS, || {
        write(std::time::Duration::MAX)
    })?;

    // The original looks for the lease beside whichever name it was given.
    let link = env.path().join(super::LINK);
    fs::create_dir(env.path().join("linked"))?;
    std::os::unix::fs::symlink(format!("../{FILE}"), &link)?;
    let far_link = env.path().join("far").join(FILE);
    fs::create_dir(env.path().join("far"))?;
    std::os::unix::fs::symlink(&link, &far_link)?;
    for name in [link, far_link] {
        for lease in [&lease, &name.with_file_name(LEASE_NAME)] {
            put(lease, "")?;
            set_modified(lease, clock.ms())?;
            let through_the_link = Queue::on(disk.clone(), name.clone());
            clock.expect_wait("a lease at one end of a link", 2000, || {
                through_the_link.append(&one_row())
            })?;
        }
    }
    Ok(())
}

/// It appends, or replaces the file by one as long, while the compacted file is being synced.
fn lawless_writer(env: &Env, _: Profile) -> Result<()> {
    for replaces in [false, true] {
        let path = env.path().join(FILE);
        put(&path, jsonl([row("a", 1), row("a", 2)]))?;
        let has_written = AtomicBool::new(false);
        let write = move || {
            if !replaces {
                return append_lawlessly(&path, &row("b", 3));
            }
            put(
                &path.with_extension("new"),
                jsonl([row("a", 2), row("b", 3)]),
            )?;
            fs::rename(path.with_extension("new"), &path)
        };
        let interfere = OnStep(move |step: Step| {
            if step.action == Action::SyncFile && !has_written.swap(true, Ordering::Relaxed) {
                write().expect("the folder is ours");
            }
            false
        });
        queue_on(Disk::over(interfere.over(env.vfs())), env).compact()?;
        same_lines("a read", &[row("a", 2), row("b", 3)], &queue(env).read()?)?;
    }

    // One that never stops makes the compaction give up, with every row in place.
    let path = env.path().join(FILE);
    put(&path, jsonl([row("a", 1), row("a", 2)]))?;
    let written = Arc::new(Mutex::new(vec![row("a", 2)]));
    let rows = written.clone();
    let interfere = OnStep(move |step: Step| {
        if step.action == Action::SyncFile {
            let mut rows = rows.lock().unwrap();
            let new = row(&rows.len().to_string(), 1);
            append_lawlessly(&path, &new).expect("the folder is ours");
            rows.push(new);
        }
        false
    });
    _ = queue_on(Disk::over(interfere.over(env.vfs())), env).compact();
    Ok(same_lines(
        "a read",
        &written.lock().unwrap(),
        &queue(env).read()?,
    )?)
}

fn append_lawlessly(path: &Path, row: &str) -> io::Result<()> {
    writeln!(fs::File::options().append(true).open(path)?, "{row}")
}

fn overtaken(env: &Env, profile: Profile) -> Result<()> {
    let kept = [row("k", 2)];
    let compaction = Overtaking {
        what: "a compaction",
        lease: (LeaseKind::Queue, LEASE_NAME),
        file: FILE,
        start: jsonl([row("k", 1), row("k", 2)]),
        kept: &kept,
        theirs: [row("b", 1), row("c", 1)],
        ours: |disk, folder| {
            let queue = Queue::on(disk, folder.join(FILE)).keyed_by(["id"]);
            queue.compact().map(drop)
        },
    };
    compaction.at_every_call(env, profile)?;
    let mut append = Overtaking {
        what: "an append",
        ours: |disk, folder| {
            Queue::on(disk, folder.join(FILE))
                .append(&one_row())
                .map(drop)
        },
        ..compaction
    };
    append.at_every_call(env, profile)?;
    // With no last newline, an append replaces the file.
    append.start.pop();
    append.at_every_call(env, profile)
}

fn repointed_link(env: &Env, _: Profile) -> Result<()> {
    let link = env.path().join(FILE);
    let queue = queue(env);
    for target in ["first.jsonl", "second.jsonl"] {
        put(
            &env.path().join(target),
            jsonl([row("a", 0), row(target, 0)]),
        )?;
        std::os::unix::fs::symlink(target, &link)?;
        queue.append(&one_row())?;
        queue.compact()?;
        let expected = [row(target, 0), row("a", 1)];
        same_lines("a read", &expected, &queue.read()?)?;
        let stored = fs::read_to_string(env.path().join(target))?;
        ensure(
            stored == jsonl(expected),
            format!("{target} holds {stored:?}"),
        )?;
        fs::remove_file(&link)?;
    }
    Ok(())
}
