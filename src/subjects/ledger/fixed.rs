//! The ledger's fixed cases.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crashgate_gate::compare::same_lines;
use crashgate_gate::{Env, FixedCase, Profile, Result, Suite};
use crashgate_model::ledger::DAMAGED_LOG;
use crashgate_vfs::{Action, Call, Layer, OnStep, Step, Watch};
use serde_json::{Value, json};

use super::cases::{call, day_file, on};
use crate::Batch;
use crate::ledger::{LEASE_NAME, Ledger};
use crate::store::disk::Disk;
use crate::store::lease::LeaseKind;
use crate::subjects::fixed::{
    Clock, NEW_FOLDERS, REAL_SIZE, RIGHTS, STANDING_LEASES, Syncs, WRONG_FILES, ensure,
    keeps_rights, lease_files_stand, put, refuses, set_modified, syncs_new_folders,
    with_each_wrong_file,
};
use crate::subjects::overtaking::{self, Overtaking};
use crate::subjects::{jsonl, own_rules};

const MONTH: &str = "2026-10.jsonl";
const LEASE_MS: i64 = 10 * 60_000;

pub(super) const ALL: &[FixedCase] = &[
    FixedCase {
        name: REAL_SIZE,
        suite: Suite::Model,
        run: real_size,
    },
    FixedCase {
        name: "the times of mail headers",
        suite: Suite::Model,
        run: mail_times,
    },
    own_rules::OF_THE_LEDGER,
    FixedCase {
        name: WRONG_FILES,
        suite: Suite::Fuzz,
        run: wrong_files,
    },
    FixedCase {
        name: "a day that was restored with its old time is synced",
        suite: Suite::Crash,
        run: restored_day,
    },
    FixedCase {
        name: "damaged lines of any length are kept whole",
        suite: Suite::Model,
        run: long_damage,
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
        name: "a slow holder's lease says that it is fresh",
        suite: Suite::Locks,
        run: renewal,
    },
    FixedCase {
        name: overtaking::NAME,
        suite: Suite::Locks,
        run: overtaken,
    },
    FixedCase {
        name: "a read of files that never stop changing",
        suite: Suite::Locks,
        run: restless_files,
    },
];

fn ledger(env: &Env) -> Ledger {
    Ledger::on(Disk::over(env.vfs()), env.path().into())
}

fn one_call() -> Batch {
    Batch::from_lines([on(1, "a", 1)])
}

/// A month is split by an ingest that moves every third call on by a day.
fn real_size(env: &Env, profile: Profile) -> Result<()> {
    let calls = profile.pick([20_000, 200_000, 500_000]);
    let version =
        |number: u32, moves: u32| on(1 + number % 5 + moves, &format!("{number:07}"), 1 + moves);
    let moves = |number: u32| u32::from(number.is_multiple_of(3));
    put(
        &env.path().join(MONTH),
        jsonl((0..calls).map(|number| version(number, 0))),
    )?;
    let ledger = ledger(env);
    ledger.ingest(&Batch::from_lines(
        (0..calls).step_by(3).map(|number| version(number, 1)),
    ))?;

    let expected: Vec<String> = (0..calls)
        .map(|number| version(number, moves(number)))
        .collect();
    same_lines("a read", &expected, &ledger.read()?.records)?;
    ledger.settle()?;
    for day in 1..=6 {
        let of_the_day = (0..calls).filter(|&number| 1 + number % 5 + moves(number) == day);
        let bytes = jsonl(of_the_day.map(|number| &expected[number as usize]));
        let found = fs::read(env.path().join(day_file(day))).unwrap_or_default();
        ensure(
            found == bytes.as_bytes(),
            format!("{} is not its calls in order", day_file(day)),
        )?;
    }
    Ok(())
}

/// The model does not read these.
fn mail_times(env: &Env, _: Profile) -> Result<()> {
    let ledger = ledger(env);
    let ingest = |key, at| ledger.ingest(&Batch::from_lines([call(key, at, 1)]));
    ingest("a", "Thu, 01 Oct 2026 23:30:05 -0200")?;
    ingest("b", "1 Oct 2026 10:00 GMT")?;
    for zone in ["CEST", "CET", "IST", "XYZ", "MESZ", "A", "J"] {
        let at = format!("1 Oct 2026 10:00 {zone}");
        let batch = Batch::from_lines([call("c", &at, 1)]);
        refuses(&format!("the time {at}"), env.path(), || {
            ledger.ingest(&batch)
        })?;
    }
    let expected = [
        call("a", "2026-10-02T01:30:05Z", 1),
        call("b", "2026-10-01T10:00:00Z", 1),
    ];
    Ok(same_lines("a read", &expected, &ledger.read()?.records)?)
}

fn wrong_files(env: &Env, _: Profile) -> Result<()> {
    let ledger = ledger(env);
    for name in [&day_file(1), MONTH] {
        with_each_wrong_file(&env.path().join(name), |what| {
            refuses(&format!("a read of {what}"), env.path(), || ledger.read())?;
            refuses(&format!("an ingest into {what}"), env.path(), || {
                ledger.ingest(&one_call())
            })?;
            refuses(&format!("a settle of {what}"), env.path(), || {
                ledger.settle()
            })
        })?;
    }
    let bystanders = [
        "notes.jsonl",
        "2026-10-01.jsonl.bak",
        "2026-10-01.json",
        "2026-1.jsonl",
        "2026-10-0x.jsonl",
        "2026.jsonl",
        "2026-10-01.jsonl.tmp",
        // The only copy of what another program wrote.
        "2026-10-01.jsonl.displaced-1790000000000",
        "old/2026-10-01.jsonl",
    ];
    for name in bystanders {
        put(&env.path().join(name), name)?;
    }
    ledger.ingest(&one_call())?;
    ledger.settle()?;
    for name in bystanders {
        let is_kept = fs::read(env.path().join(name)).is_ok_and(|bytes| bytes == name.as_bytes());
        ensure(
            is_kept,
            format!("a settle changes {name}, which is not the ledger's"),
        )?;
    }
    Ok(())
}

/// A copy keeps a file's time, and is on the disk no sooner for that.
fn restored_day(env: &Env, _: Profile) -> Result<()> {
    let (syncs, disk) = Syncs::with_disk(env);
    let ledger = Ledger::on(disk, env.path().into());
    let day = day_file(1);
    put(&env.path().join(&day), jsonl([on(1, "a", 1)]))?;
    set_modified(&env.path().join(&day), 0)?;
    ledger.ingest(&one_call())?;
    syncs.expect("an ingest that finds its call there", &[&day])?;
    ledger.settle()?;
    syncs.expect("a settle", &[&day])
}

/// A power cut can leave a long run of zeros, with a whole call behind it on the same line.
fn long_damage(env: &Env, _: Profile) -> Result<()> {
    let damage = [5 << 10, 70 << 10, 3 << 20].map(|zeros| "\0".repeat(zeros) + &on(1, "b", 1));
    let lines = jsonl([on(1, "a", 1)]) + &jsonl(&damage);
    put(&env.path().join(day_file(1)), lines)?;
    ledger(env).settle()?;
    let saved = fs::read_to_string(env.path().join(DAMAGED_LOG))?;
    let is_whole = |line: &String| saved.lines().any(|it| it == line);
    ensure(
        damage.iter().all(is_whole),
        "damaged.log lacks a part of a long line",
    )
}

fn new_folders(env: &Env, _: Profile) -> Result<()> {
    syncs_new_folders(env, |disk, folder| {
        Ledger::on(disk, folder).ingest(&one_call())
    })
}

fn rights(env: &Env, _: Profile) -> Result<()> {
    let month = env.path().join(MONTH);
    let day = env.path().join(day_file(1));
    put(&month, on(1, "b", 1))?;
    keeps_rights(&month, &day, || Ok(ledger(env).settle().map(drop)?))?;
    keeps_rights(&day, &day, || {
        Ok(ledger(env).ingest(&one_call()).map(drop)?)
    })
}

fn standing_leases(env: &Env, _: Profile) -> Result<()> {
    let (clock, disk) = Clock::with_disk(env);
    // It ages by the time that it holds, however old its file is.
    let age = |claim: &mut Value, since_ms| {
        claim["created_at"] = json!(
            jiff::Timestamp::from_millisecond(since_ms)
                .unwrap_or_default()
                .to_string()
        );
        since_ms - LEASE_MS
    };
    let write = |patience| {
        Ledger::on(disk.clone(), env.path().into())
            .waiting(patience)
            .ingest(&one_call())
    };
    lease_files_stand(&env.path().join(LEASE_NAME), &clock, LEASE_MS, age, write)
}

/// The original reads a lease's age from what it holds, so touching the file would not do.
fn renewal(env: &Env, _: Profile) -> Result<()> {
    let (clock, _) = Clock::with_disk(env);
    let vfs = clock.clone().over(env.vfs());
    let lease = env.path().join(LEASE_NAME);
    let at_the_commit = Arc::new(Mutex::new((Value::Null, 0)));
    let seen = at_the_commit.clone();
    let slow_down = OnStep(move |step: Step| {
        match step.action {
            Action::SyncFile => clock.pass(LEASE_MS),
            Action::Rename => {
                let claim = serde_json::from_slice(&fs::read(&lease).unwrap_or_default());
                *seen.lock().unwrap() = (claim.unwrap_or_default(), clock.ms());
            }
            _ => {}
        }
        false
    });
    Ledger::on(Disk::over(slow_down.over(vfs)), env.path().into()).ingest(&one_call())?;
    let (claim, now_ms) = &*at_the_commit.lock().unwrap();
    let created_at = claim["created_at"]
        .as_str()
        .and_then(|at| at.parse::<jiff::Timestamp>().ok());
    let is_fresh = created_at.is_some_and(|at| at.as_millisecond() == *now_ms);
    ensure(
        is_fresh && claim["pid"] == std::process::id(),
        format!("at the commit, the lease is {claim}"),
    )
}

fn overtaken(env: &Env, profile: Profile) -> Result<()> {
    let (day, kept) = (day_file(1), [on(1, "k", 1)]);
    let ingest = Overtaking {
        what: "an ingest",
        lease: (LeaseKind::Ledger, LEASE_NAME),
        file: &day,
        start: jsonl(&kept),
        kept: &kept,
        theirs: [on(1, "b", 1), on(1, "c", 1)],
        ours: |disk, folder| {
            Ledger::on(disk, folder.into())
                .ingest(&one_call())
                .map(drop)
        },
    };
    ingest.at_every_call(env, profile)?;
    let first_ingest = Overtaking {
        what: "the first ingest of a day",
        start: String::new(),
        kept: &[],
        ..ingest
    };
    first_ingest.at_every_call(env, profile)?;
    let split = Overtaking {
        what: "the split of a month",
        file: MONTH,
        start: jsonl(&kept),
        kept: &kept,
        ours: |disk, folder| Ledger::on(disk, folder.into()).settle().map(drop),
        ..first_ingest
    };
    split.at_every_call(env, profile)?;
    gives_the_day_back(env)
}

/// No look at a lease can prevent that, so the other program's file must be given back.
fn gives_the_day_back(env: &Env) -> Result<()> {
    let (day, lease) = (env.path().join(day_file(1)), env.path().join(LEASE_NAME));
    put(&day, jsonl([on(1, "b", 1)]))?;
    let theirs = [on(1, "b", 1), on(1, "c", 1)];
    let text = jsonl(&theirs);
    let take_over = move || {
        fs::remove_file(&lease)?;
        put(&lease, "{}")?;
        put(&day, &text)
    };
    let has_struck = AtomicBool::new(false);
    let interfere = OnStep(move |step: Step| {
        if step.action == Action::Rename && !has_struck.swap(true, Ordering::Relaxed) {
            take_over().expect("the folder is ours");
        }
        false
    });
    let ours = Ledger::on(Disk::over(interfere.over(env.vfs())), env.path().into());
    ensure(
        ours.ingest(&one_call()).is_err(),
        "an ingest that has lost its lease is acknowledged",
    )?;
    Ok(same_lines("a read", &theirs, &ledger(env).read()?.records)?)
}

/// It may give up, but it must not say that nothing is stored.
fn restless_files(env: &Env, _: Profile) -> Result<()> {
    let day = env.path().join(day_file(1));
    let stored = [on(1, "a", 1)];
    put(&day, jsonl(&stored))?;
    let lengthen = Watch(move |call: Call, _: &Path| {
        if call == Call::Read {
            let longer = fs::read_to_string(&day).and_then(|text| put(&day, text + "\n"));
            longer.expect("the folder is ours");
        }
    });
    match Ledger::on(Disk::over(lengthen.over(env.vfs())), env.path().into()).read() {
        Ok(found) => Ok(same_lines("a read", &stored, &found.records)?),
        Err(_) => Ok(()),
    }
}
