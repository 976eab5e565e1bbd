//! The row logs' fixed cases.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crashgate_gate::compare::same_lines;
use crashgate_gate::{Env, FixedCase, Profile, Result, Suite};
use crashgate_vfs::{Layer, OnStep, Step};

use super::cases::{JOURNAL, record, request};
use super::{OTHER_WORK, WORK};
use crate::Batch;
use crate::rows::Store;
use crate::store::disk::Disk;
use crate::subjects::fixed::{
    Clock, LAST_MS, NEW_FOLDERS, REAL_SIZE, RIGHTS, STANDING_LEASES, Syncs, WRONG_FILES,
    changing_nothing, ensure, keeps_rights, put, refuses, set_modified, syncs_new_folders,
    with_each_non_file, with_each_wrong_file,
};
use crate::subjects::{jsonl, own_rules};

const HOUR_MS: i64 = 3_600_000;

pub(super) const ALL: &[FixedCase] = &[
    FixedCase {
        name: REAL_SIZE,
        suite: Suite::Model,
        run: real_size,
    },
    FixedCase {
        name: "a recovery sees what changed since the last",
        suite: Suite::Model,
        run: changes_since_a_recovery,
    },
    FixedCase {
        name: "cost files",
        suite: Suite::Model,
        run: costs,
    },
    own_rules::OF_THE_ROWS,
    FixedCase {
        name: "dry runs, and keys whose order is lost",
        suite: Suite::Model,
        run: dry_runs,
    },
    FixedCase {
        name: "generations that no manifest names",
        suite: Suite::Model,
        run: generations,
    },
    FixedCase {
        name: "what another writer left unsynced is synced",
        suite: Suite::Crash,
        run: adoptions,
    },
    FixedCase {
        name: "a writer that ignores the lock, during a commit",
        suite: Suite::Locks,
        run: lawless_writer,
    },
    FixedCase {
        name: WRONG_FILES,
        suite: Suite::Fuzz,
        run: wrong_files,
    },
    FixedCase {
        name: "rows and summaries at the limit of a line",
        suite: Suite::Model,
        run: limits,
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
];

fn store(env: &Env) -> Store {
    Store::on(Disk::over(env.vfs()), env.path().into())
}

fn in_work(root: &Path, name: &str) -> PathBuf {
    root.join(format!("work/{WORK}/{name}"))
}

fn update(store: &Store, id: &str, n: u32) -> crate::Result<()> {
    store
        .apply(&Batch::from_lines([request("s", id, n)]))
        .map(drop)
}

fn row(id: &str, n: u32) -> String {
    format!(r#"{{"sessionId":"s","requestId":"{id}","n":{n}}}"#)
}

fn expect_rows(what: &str, store: &Store, expected: &[String]) -> Result<()> {
    let summary = store
        .show(WORK)?
        .ok_or(format!("{what}, the work is gone"))?;
    Ok(same_lines(
        &format!("{what}, a read"),
        expected,
        summary.rows("requests"),
    )?)
}

/// Commits of several writes each, a compaction under the default settings, and a rebuild.
fn real_size(env: &Env, profile: Profile) -> Result<()> {
    let rows = profile.pick([3000, 70_000, 210_000]);
    let id = |number: u32| {
        format!(
            "{number}{}",
            "x".repeat(if number.is_multiple_of(500) {
                400_000 * 3000 / rows as usize
            } else {
                9
            })
        )
    };
    let store = store(env).committing_every(usize::MAX);
    for n in 1..=3 {
        let changed = (0..rows).filter(|number| n == 1 || number % 5 != 4);
        store.apply(&Batch::from_lines(
            changed.map(|number| request("s", &id(number), n)),
        ))?;
    }
    let expected: Vec<String> = (0..rows)
        .map(|number| row(&id(number), if number % 5 == 4 { 1 } else { 3 }))
        .collect();
    ensure(
        !in_work(env.path(), "rows/requests.1.jsonl").exists(),
        "the log was never compacted",
    )?;
    expect_rows("after a compaction", &store, &expected)?;
    fs::remove_dir_all(env.path().join("work"))?;
    store.recover()?;
    expect_rows("after a rebuild", &store, &expected)
}

/// A recovery skips what its stamp covers. Each change here comes after one that found nothing to do.
fn changes_since_a_recovery(env: &Env, _: Profile) -> Result<()> {
    /// It is given the store's folder, the manifest before the last commit, and the journal's time.
    type Change = fn(&Path, &[u8], i64) -> std::io::Result<()>;
    /// The ids and values of the rows that must then follow the first.
    type Rows = &'static [(&'static str, u32)];
    fn journal(n: u32) -> String {
        jsonl([request("s", "a", 1), request("s", "b", n)])
    }
    fn log(root: &Path) -> PathBuf {
        in_work(root, "rows/requests.1.jsonl")
    }
    let changes: [(&str, Rows, Change); 8] = [
        (
            "a longer journal is restored with the same time",
            &[("b", 1), ("c", 1)],
            |root, _, old_ms| {
                put(
                    &root.join(JOURNAL),
                    journal(1) + &jsonl([request("s", "c", 1)]),
                )?;
                set_modified(&root.join(JOURNAL), old_ms)
            },
        ),
        (
            "a journal as long is restored with the same time",
            &[("b", 1), ("c", 1)],
            |root, _, old_ms| {
                put(
                    &root.join("new"),
                    jsonl([request("s", "a", 1), request("s", "c", 1)]),
                )?;
                set_modified(&root.join("new"), old_ms)?;
                fs::rename(root.join("new"), root.join(JOURNAL))
            },
        ),
        (
            "a journal is overwritten with an older time",
            &[("b", 1), ("c", 1)],
            |root, _, old_ms| {
                put(
                    &root.join(JOURNAL),
                    jsonl([request("s", "a", 1), request("s", "c", 1)]),
                )?;
                set_modified(&root.join(JOURNAL), old_ms - HOUR_MS)
            },
        ),
        (
            "an old journal of the same name appears below",
            &[("b", 1), ("c", 1)],
            |root, _, old_ms| {
                let path = root.join("work-attribution/transitions/s.jsonl");
                put(&path, jsonl([request("s", "c", 1)]))?;
                set_modified(&path, old_ms)
            },
        ),
        (
            "an older manifest is restored",
            &[("b", 1)],
            |root, manifest, old_ms| {
                put(&in_work(root, "work.json"), manifest)?;
                put(&log(root), jsonl([row("a", 1)]))?;
                set_modified(&log(root), old_ms)?;
                set_modified(&in_work(root, "work.json"), old_ms)
            },
        ),
        ("the work's folder is lost", &[("b", 1)], |root, _, _| {
            fs::remove_dir_all(in_work(root, ""))
        }),
        (
            "a log is cut, and keeps its time",
            &[("b", 1)],
            |root, _, old_ms| {
                put(&log(root), jsonl([row("a", 1)]))?;
                set_modified(&log(root), old_ms)
            },
        ),
        (
            "a log is damaged, and keeps its length",
            &[("b", 1)],
            |root, _, old_ms| {
                put(
                    &log(root),
                    jsonl([row("a", 1), row("b", 1).replace('{', "!")]),
                )?;
                set_modified(&log(root), old_ms + 2 * HOUR_MS)
            },
        ),
    ];
    for (number, (what, later_rows, change)) in changes.into_iter().enumerate() {
        let root = env.path().join(number.to_string());
        let (clock, disk) = Clock::with_disk(env);
        let new_process = || Store::on(disk.clone(), root.clone());
        update(&new_process(), "a", 1)?;
        let manifest = fs::read(in_work(&root, "work.json"))?;
        update(&new_process(), "b", 1)?;
        let old_ms = clock.ms();
        set_modified(&root.join(JOURNAL), old_ms)?;
        clock.pass(HOUR_MS);
        new_process().recover()?;
        new_process().recover()?;
        change(&root, &manifest, old_ms)?;
        clock.pass(2 * HOUR_MS);
        new_process().recover()?;
        let expected: Vec<_> = [("a", 1)]
            .iter()
            .chain(later_rows)
            .map(|&(id, n)| row(id, n))
            .collect();
        expect_rows(
            &format!("after {what} and a recovery"),
            &new_process(),
            &expected,
        )?;
    }
    Ok(())
}

fn costs(env: &Env, _: Profile) -> Result<()> {
    let (clock, disk) = Clock::with_disk(env);
    let store = Store::on(disk, env.path().into());
    update(&store, "a", 1)?;
    let report = in_work(env.path(), "costs.json");
    // How far the clock moves, whether the report is lost, and which version of it must then be there.
    let passes = [
        (0, false, 0),
        (299_000, false, 0),
        (1000, false, 2),
        (1000, true, 3),
        (-HOUR_MS, false, 4),
    ];
    for (version, (passed_ms, is_lost, reported)) in passes.into_iter().enumerate() {
        clock.pass(passed_ms);
        if is_lost {
            fs::remove_file(&report)?;
        }
        let totals = format!(r#"{{"usd":[{version},0.5,{{}},"a, [b]: "]}}"#);
        store.publish_costs(WORK, &totals, &format!(r#"{{"report":{version}}}"#))?;
        ensure(
            store.cost_totals(WORK)? == Some(totals),
            format!("version {version} of the totals is not stored"),
        )?;
        let expected = format!("{{\n  \"report\": {reported}\n}}\n");
        let found = fs::read_to_string(&report).unwrap_or_default();
        ensure(
            found == expected,
            format!("after version {version}, the report is {found:?}, and not {expected:?}"),
        )?;
    }
    refuses("the totals of a missing work", env.path(), || {
        store.publish_costs(OTHER_WORK, "{}", "{}")
    })?;
    for wrong in [
        r#"{"usd":9007199254740993}"#,
        &format!(r#"{{"workId":"{OTHER_WORK}"}}"#),
        "{",
    ] {
        refuses(&format!("the totals {wrong}"), env.path(), || {
            store.publish_costs(WORK, wrong, "{}")
        })?;
        refuses(&format!("the report {wrong}"), env.path(), || {
            store.publish_costs(WORK, "{}", wrong)
        })?;
    }
    Ok(())
}

fn dry_runs(env: &Env, _: Profile) -> Result<()> {
    let store = store(env);
    store.apply(&Batch::from_lines([
        request("t", "a", 1),
        request("s", "a", 2),
    ]))?;
    fs::remove_file(in_work(env.path(), "rows/requests.1.jsonl"))?;
    put(
        &env.path().join(format!("{JOURNAL}.crashgate.tmp")),
        "being written",
    )?;
    let dry = store.clone().dry_run(true);
    changing_nothing("a dry run", env.path(), || {
        update(&dry, "b", 1)?;
        dry.recover()?;
        dry.settle_and_prune()?;
        dry.publish_costs(WORK, "{}", "{}")
    })??;
    let rebuilt = store.recover()?.rebuilt;
    let named: Vec<_> = rebuilt
        .iter()
        .flat_map(|work| &work.reordered_keys)
        .collect();
    Ok(same_lines(
        "the list of keys that may show an older value",
        &[r#"requests "a""#],
        &named,
    )?)
}

fn wrong_files(env: &Env, _: Profile) -> Result<()> {
    let store = store(env);
    update(&store, "a", 1)?;
    let journal = env.path().join("work-attribution/t.jsonl");
    with_each_wrong_file(&journal, |what| {
        let batch = Batch::from_lines([request("t", "b", 1)]);
        refuses(&format!("an append to {what}"), env.path(), || {
            store.apply(&batch)
        })
    })?;
    // Its records may be on a disk that is not mounted, and pruning would drop their rows.
    for path in [journal, env.path().join("work-attribution/transitions")] {
        with_each_non_file(&path, |what| {
            refuses(&format!("pruning beside {what}"), env.path(), || {
                store.settle_and_prune()
            })
        })?;
    }
    let long_name = Batch::from_lines([request(&"x".repeat(236), "b", 1)]);
    refuses(
        "a session whose journal could not be rewritten",
        env.path(),
        || store.apply(&long_name),
    )?;

    let bystanders = [
        "rows/notes.1.jsonl",
        "rows/requests.01.jsonl",
        "rows/requests.1.jsonl.bak",
        "notes",
    ]
    .map(|name| in_work(env.path(), name));
    bystanders
        .iter()
        .try_for_each(|path| put(path, "not ours"))?;
    store.settle_and_prune()?;
    ensure(
        bystanders.iter().all(|path| path.exists()),
        "a settle removes a file that is not the store's",
    )?;

    [3, 4, 1 << 40]
        .into_iter()
        .try_for_each(|version| later_version(env, version))
}

fn later_version(env: &Env, version: u64) -> Result<()> {
    let store = store(env);
    put(
        &in_work(env.path(), "work.json"),
        format!(r#"{{"version":{version}}}"#),
    )?;
    let two_works = Batch::from_lines([
        request("s", "b", 1).replace(WORK, OTHER_WORK),
        request("s", "b", 1),
    ]);
    put(&env.path().join(format!("work/{OTHER_WORK}")), "no folder")?;
    let listed = store.list()?;
    ensure(
        matches!(&listed[..], [only] if only.work == WORK && only.problem.is_some()),
        format!("a later version beside a stray file is listed as {listed:?}"),
    )?;
    fs::remove_file(env.path().join(format!("work/{OTHER_WORK}")))?;
    refuses("a read of a later version", env.path(), || store.show(WORK))?;
    refuses("a commit to a later version", env.path(), || {
        update(&store, "b", 1)
    })?;
    refuses("a batch that reaches a later version", env.path(), || {
        store.apply(&two_works)
    })?;
    refuses("a recovery of a later version", env.path(), || {
        store.recover()
    })?;
    refuses("a settle of a later version", env.path(), || store.settle())
}

/// Two values that each fit in a line, and together do not. The quick profile has smaller ones, which do fit.
fn limits(env: &Env, profile: Profile) -> Result<()> {
    let value = "x".repeat(profile.pick([1 << 20, 33 << 20, 33 << 20]));
    let members = |id: &str, name: &str| format!(r#""requestId":"{id}","{name}":"{value}""#);
    let rows = ["a", "b"].map(|id| format!(r#"{{"sessionId":"s",{}}}"#, members(id, "first")));
    let summary = format!(
        r#"{{"version":1,"workId":"{WORK}","sessions":["s"],"requests":[{}]}}"#,
        rows.join(",")
    );
    put(&in_work(env.path(), "work.json"), summary)?;
    let store = store(env);
    store.recover()?;
    expect_rows("after the upgrade of a long summary", &store, &rows)?;
    if profile == Profile::Quick {
        return Ok(());
    }
    let batch = Batch::from_lines([record("request", "s", &members("a", "second"))]);
    ensure(
        store.apply(&batch).is_err(),
        "a merged row past the limit is not refused",
    )?;
    expect_rows("after a merged row past the limit", &store, &rows)
}

fn new_folders(env: &Env, _: Profile) -> Result<()> {
    syncs_new_folders(env, |disk, folder| update(&Store::on(disk, folder), "a", 1))
}

fn rights(env: &Env, _: Profile) -> Result<()> {
    let store = store(env).compacting_above(1.0, 0);
    update(&store, "a", 1)?;
    let manifest = in_work(env.path(), "work.json");
    keeps_rights(&manifest, &manifest, || Ok(update(&store, "b", 1)?))?;
    let [old, new] =
        [1, 2].map(|generation| in_work(env.path(), &format!("rows/requests.{generation}.jsonl")));
    keeps_rights(&old, &new, || Ok(update(&store, "a", 2)?))
}

/// The original puts its lease beside the work's real folder.
fn standing_leases(env: &Env, _: Profile) -> Result<()> {
    let (clock, disk) = Clock::with_disk(env);
    let store = Store::on(disk, env.path().into());
    update(&store, "a", 1)?;
    let work = env.path().join(format!("work/{WORK}"));
    let moved = env.path().join("moved");
    for (folder, n) in [(&work, 2), (&moved, 3)] {
        if folder == &moved {
            fs::rename(&work, &moved)?;
            std::os::unix::fs::symlink("../moved/", &work)?;
        }
        let lease = folder.with_extension("lock");
        fs::create_dir(&lease)?;
        set_modified(&lease, clock.ms() - 5000 + LAST_MS)?;
        clock.expect_wait("a live holder's lease", LAST_MS, || update(&store, "a", n))?;
    }
    expect_rows("through a link", &store, &[row("a", 3)])
}

/// With no manifest and no journal, all generations count, and the highest has the last word.
fn generations(env: &Env, _: Profile) -> Result<()> {
    let logs = [
        (9, [row("a", 1), row("b", 1)].join("\n")),
        (10, jsonl([row("c", 2), row("a", 2)])),
    ];
    for (generation, text) in logs {
        put(
            &in_work(env.path(), &format!("rows/requests.{generation}.jsonl")),
            text,
        )?;
    }
    let store = store(env);
    store.recover()?;
    expect_rows(
        "after a recovery",
        &store,
        &[row("a", 2), row("b", 1), row("c", 2)],
    )
}

/// No scenario has a writer die beside one that lives on, or the original write below `transitions`. So
/// this asks for the syncs by name.
fn adoptions(env: &Env, _: Profile) -> Result<()> {
    let (syncs, disk) = Syncs::with_disk(env);
    let store = Store::on(disk, env.path().into());
    update(&store, "a", 1)?;
    syncs.expect("the first commit", &[JOURNAL])?;
    update(&store, "a", 1)?;
    syncs.expect("a commit that finds its row there already", &[WORK])?;

    let journal = "work-attribution/transitions/t.jsonl";
    put(&env.path().join(journal), jsonl([request("t", "b", 1)]))?;
    store.recover()?;
    syncs.expect("a recovery", &[journal, "transitions"])?;

    for (name, folder) in [
        (JOURNAL, "journals"),
        (&format!("work/{WORK}/work.json"), "manifests"),
    ] {
        let target = env.path().join(folder).join("file");
        fs::create_dir(env.path().join(folder))?;
        fs::rename(env.path().join(name), &target)?;
        std::os::unix::fs::symlink(target, env.path().join(name))?;
    }
    store.settle()?;
    syncs.expect("a settle through links", &["journals", "manifests"])
}

/// It adds to the log after our writer has read that, so our row would not lie where the manifest says.
fn lawless_writer(env: &Env, _: Profile) -> Result<()> {
    update(&store(env), "a", 1)?;
    let log = in_work(env.path(), "rows/requests.1.jsonl");
    let interfere = OnStep(move |step: Step| {
        if step.to_string() == "rows.append.sync-file" {
            let appended = fs::File::options()
                .append(true)
                .open(&log)
                .and_then(|mut log| writeln!(log, "{}", row("a", 1)));
            appended.expect("the folder is ours");
        }
        false
    });
    let store = store(env);
    if update(
        &Store::on(Disk::over(interfere.over(env.vfs())), env.path().into()),
        "b",
        1,
    )
    .is_err()
    {
        store.recover()?;
    }
    expect_rows(
        "after the commit, or a recovery if it failed",
        &store,
        &[row("a", 1), row("b", 1)],
    )
}
