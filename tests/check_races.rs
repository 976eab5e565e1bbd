//! `check --race`, `--race-threads` and `--pause`: each kind of race is found and named, and its fixed twin passes.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use serde_json::Value;
use support::fixtures::{self, LAYOUTS};
use support::{BINARY, Ran, Sandbox};

/// Only the race is of interest, so the crash check is kept small.
const QUICK: [&str; 4] = ["--fs", "kill", "--crashes", "1"];
const COUNTER: [&str; 4] = ["--setup", "echo 0 > n", "--read", "cat n"];
/// Shell builtins but for one child, which keeps each order cheap.
const ADD: &str = "read v < n; echo $((v + 1)) > t.$$; mv t.$$ n";

fn race(sandbox: &Sandbox, options: &[&[&str]], script: &str) -> Ran {
    sandbox.check(&[&QUICK[..], &options.concat()].concat(), script)
}

/// Races a script against itself on a counter.
fn twice(options: &[&str], script: &str) -> Ran {
    race(
        &Sandbox::new(),
        &[&COUNTER, options, &["--race", script]],
        script,
    )
}

#[track_caller]
fn assert_exhaustive_pass(ran: Ran) -> Value {
    let races = ran.exits(0).json()["races"].take();
    assert_eq!(races["exhaustive"], true, "{races}");
    races
}

#[test]
fn a_lost_update_is_drawn_saved_and_replayed_until_it_is_fixed() {
    let sandbox = Sandbox::new();
    sandbox.write("add", ADD);
    let add = r#". "$CRASHGATE_ROOT/add""#;
    race(&sandbox, &[&COUNTER, &["--race", add]], add)
        .exits(1)
        .says("race: lost update")
        .says("this order: read prints `1`")
        .says("A, then B:  read prints `2`")
        .says("the one that failed has 1.");
    let html = String::from_utf8(sandbox.read("crashgate-out/report.html")).unwrap();
    for cell in [">A</th>", ">B</th>", "<code>read n</code></td>"] {
        assert!(html.contains(cell), "no {cell} in {html}");
    }

    for _ in 0..3 {
        sandbox
            .run("replay crashgate-out/findings/1")
            .exits(1)
            .says("read prints `1` in place of `2`");
    }
    sandbox.write("add", format!("exec 9< .; flock 9; {ADD}"));
    sandbox.run("replay crashgate-out/findings/1").exits(0);
}

#[test]
fn a_lock_that_waits_passes_with_fewer_orders_when_pruned() {
    let locked = format!("exec 9< .; flock 9; {ADD}");
    let options = ["--json", "--preemptions", "1"];
    let pruned = assert_exhaustive_pass(twice(&options, &locked));
    let all = assert_exhaustive_pass(twice(&[&options[..], &["--no-prune"]].concat(), &locked));
    assert_eq!(pruned["preemptions"], 1);
    assert!(
        pruned["schedules"].as_u64() < all["schedules"].as_u64(),
        "{pruned} {all}"
    );
}

#[test]
fn a_command_that_is_refused_a_lock_must_have_no_effect() {
    twice(
        &["--preemptions", "1"],
        &format!("exec 9< .; flock -n 9 || exit 75; {ADD}"),
    )
    .exits(0)
    .says("exits 75");
    let half = "exec 9< .; flock -n 9 || { echo junk >> n; exit 75; }; echo x >> n";
    race(&Sandbox::new(), &[&COUNTER, &["--race", half]], half)
        .exits(1)
        .says("junk");
    let anyway = format!("exec 9< .; flock -n 9 || code=75; {ADD}; exit $code");
    twice(&["--preemptions", "1"], &anyway).exits(1);
}

#[test]
fn a_lock_file_excuses_a_failure_wherever_it_lies_and_a_folder_that_exists_does_not() {
    for lock in ["lock", "/tmp/lock"] {
        let locked = format!("mkdir {lock} || exit 75; {ADD}; rmdir {lock}");
        twice(&["--preemptions", "1"], &locked).exits(0);
    }
    let options = [
        "--setup",
        "echo 1 > f",
        "--read",
        "cat g 2> /dev/null || cat f",
        "--race",
        "mkdir -p d; grep -q . f",
    ];
    race(
        &Sandbox::new(),
        &[&options],
        "mkdir -p d; cp f t; mv t g; echo 2 > f; rm g",
    )
    .exits(1)
    .says("though no lock was refused to it, B exits 1")
    .says("--busy");
}

#[test]
fn output_that_busy_matches_excuses_a_command_that_had_no_effect() {
    let polite =
        |then: &str| format!("exec 9< .; flock -n 9 || {{ echo busy >&2; {then}; }}; {ADD}");
    let busy = ["--preemptions", "1", "--busy", "^busy$"];
    twice(&busy[..2], &polite("exit 0")).exits(1);
    twice(&busy, &polite("exit 0")).exits(0);
    twice(&busy, &polite("flock 9"))
        .exits(1)
        .says("gave way, and yet had its effect");
    twice(&["--busy", "("], ADD)
        .exits(2)
        .says("bad --busy pattern");
    twice(&["--busy", "^"], ADD)
        .exits(2)
        .says("in every serial order");
}

#[test]
fn a_second_look_is_no_polling_however_often_it_is_taken() {
    for looks in ["1", "1 2 3 4"] {
        let wary = format!(
            r#"read v < n; for look in {looks}; do sleep 0.001; read w < n; [ $w = $v ] || {{ echo changed; exit 75; }}; done
            echo $((v + 1)) > t.$$; mv t.$$ n"#
        );
        twice(&["--busy", "changed"], &wary)
            .exits(1)
            .says("lost update");
    }
}

#[test]
fn a_read_can_fall_inside_a_long_append_and_another_append_cannot() {
    let append = |letter| {
        format!("dd if=$CRASHGATE_ROOT/{letter} of=f bs=9000 oflag=append conv=notrunc status=none")
    };
    let sandbox = Sandbox::new();
    sandbox.write("a", "a".repeat(8999) + "\n");
    sandbox.write("b", "b".repeat(8999) + "\n");
    let log = [
        "--setup",
        "echo > f",
        "--read",
        "grep -cxE 'a{8999}|b{8999}' f; true",
    ];
    race(&sandbox, &[&log, &["--race", "wc -c < f"]], &append("a"))
        .exits(1)
        .says("torn read")
        .says("its first part");
    assert_exhaustive_pass(race(
        &sandbox,
        &[&log, &["--json", "--race", &append("b")]],
        &append("a"),
    ));
}

#[test]
#[ignore = "needs python3"]
fn each_store_into_a_mapping_takes_a_turn() {
    let add = |lock| {
        format!(
            "/usr/bin/python3 -SEc 'import fcntl, mmap, os; n = os.open(\"n\", os.O_RDWR); m = mmap.mmap(n, 0); {lock}; m[0] += 1'"
        )
    };
    twice(&[], &add("pass")).exits(1).says("store into n");
    twice(
        &["--preemptions", "1"],
        &add("fcntl.flock(n, fcntl.LOCK_EX)"),
    )
    .exits(0);
}

#[test]
fn a_shared_temporary_name_is_found_with_no_oracle() {
    let save = |word| format!("{{ echo {word}; echo {word}; }} > f.tmp; mv f.tmp f");
    let options = ["--setup", "echo old > f", "--race", &save("b")];
    race(&Sandbox::new(), &[&options], &save("a"))
        .exits(1)
        .says("shared temporary name: ")
        .says("f holds");
}

#[test]
fn a_reader_is_judged_by_its_output_whichever_way_it_reaches_the_data() {
    let setup =
        "mkdir v1 v2; for v in 1 2; do echo $v > v$v/a; echo $v > v$v/b; done; ln -s v1 now";
    let switch = "ln -s v2 next; mv -T next now";
    let with_reader = |reader| ["--setup", setup, "--read", "cat now/a", "--race", reader];
    race(&Sandbox::new(), &[&with_reader("cat now/a now/b")], switch)
        .exits(1)
        .says("the data is legal, but B prints");
    race(
        &Sandbox::new(),
        &[&with_reader("cd -P now; cat a b")],
        switch,
    )
    .exits(0);

    let listing = [
        "--setup",
        "echo 1 > f",
        "--read",
        "cat f",
        "--race",
        "echo *",
    ];
    race(&Sandbox::new(), &[&listing], "echo 2 > t; mv t f")
        .exits(1)
        .says("`f t`");
}

#[test]
fn a_lock_file_that_is_removed_has_two_holders() {
    let locked = format!("exec 9> lock; flock 9; {ADD}");
    let cleaner = format!("exec 9> lock; flock 9; {ADD}; rm -f lock");
    let options = ["--race", &locked, "--race", "rm -f lock; cat n > /dev/null"];
    race(&Sandbox::new(), &[&COUNTER, &options], &cleaner)
        .exits(1)
        .says("two lock holders")
        .says("removed or replaced");
}

#[test]
fn a_poller_that_gives_up_and_goes_ahead_is_found_only_with_a_pause() {
    let impatient = format!(
        "for try in 1 2 3 4 5 6; do mkdir lock 2> /dev/null && break; sleep 0.01; done; {ADD}; rm -rf lock"
    );
    assert_exhaustive_pass(twice(&["--json", "--preemptions", "1"], &impatient));
    twice(&["--pause", "10s"], &impatient)
        .exits(1)
        .says("wait, while the others are held");
}

#[test]
fn a_pause_lets_the_timeout_of_a_kernel_lock_run_out() {
    let impatient = format!("exec 9< .; flock -w 2 9 || true; {ADD}");
    twice(&["--pause", "10s"], &impatient)
        .exits(1)
        .says("lost update");
}

#[test]
fn locks_taken_in_two_orders_deadlock() {
    let options = ["--race", "flock b flock a true"];
    race(
        &Sandbox::new(),
        &[&COUNTER, &options],
        &format!("flock a flock b sh -c '{ADD}'"),
    )
    .exits(1)
    .says("deadlock: ")
    .says("A waits for b")
    .says("B waits for a");
}

#[test]
fn the_programs_own_children_are_raced_only_on_request() {
    let add = |name| format!("v=$(cat n); echo $((v + 1)) > {name}; sync {name}; mv {name} n");
    let both = |lock| format!("({lock} {}) & ({lock} {}) & wait", add("a"), add("b"));
    race(&Sandbox::new(), &[&COUNTER, &["--race-threads"]], &both(""))
        .exits(1)
        .says("race: lost update");

    let oracle = ["--setup", "echo 0 > n", "--assert", "grep -qx '[012]' n"];
    let locked = both("exec 9< .; flock 9;");
    let notice = "only one order was checked";
    race(&Sandbox::new(), &[&oracle], &both(""))
        .exits(0)
        .says(notice)
        .says("--race-threads");
    let one_at_a_time = race(
        &Sandbox::new(),
        &[&oracle],
        &format!("{}; {}", add("a"), add("b")),
    );
    assert!(!one_at_a_time.exits(0).stderr.contains(notice));

    let sandbox = Sandbox::new();
    let options = ["--race-threads", "--preemptions", "1", "--json"];
    let exact = [
        "--setup",
        "echo 0 > n",
        "--assert",
        r#"grep -qx '[012]' n && { [ $CRASHGATE_EXITED = 0 ] || grep -qx 2 n; }"#,
    ];
    assert_exhaustive_pass(race(&sandbox, &[&exact, &options], &locked));
}

#[test]
fn a_program_that_does_not_repeat_itself_is_never_exhaustive() {
    let sandbox = Sandbox::new();
    sandbox.write("outside/runs", "");
    let outside = sandbox.path("outside");
    let options = [
        "--allow-write",
        outside.to_str().unwrap(),
        "--jobs",
        "1",
        "--preemptions",
        "1",
        "--json",
    ];
    // It opens the counter once more in each run than in the one before.
    let drifting = r#"runs=$CRASHGATE_ROOT/outside/runs; echo >> "$runs"; while read _; do : < n; done < "$runs""#;
    let ran = race(
        &sandbox,
        &[&COUNTER, &options, &["--sample", "4", "--race", drifting]],
        ADD,
    );
    let races = ran.exits(0).says("made other calls").json()["races"].take();
    assert_eq!(
        (&races["exhaustive"], &races["exhaustive_up_to"]),
        (&false.into(), &Value::Null)
    );
}

#[test]
fn what_cannot_be_judged_gets_no_verdict() {
    let refused = |options: &[&str], why| {
        _ = race(&Sandbox::new(), &[&COUNTER, options], ADD)
            .exits(2)
            .says(why)
    };
    refused(
        &["--race", "no-such-command"],
        "fails in every serial order",
    );
    refused(&["--race", "true"], "makes no call on the data");
    refused(&["--race", "cat n; date +%N"], "--ignore");
    refused(&["--pause", "1s"], "--pause needs --race");
    let locked = format!("exec 9< .; flock 9; {ADD}");
    twice(&["--max-states", "8"], &locked)
        .exits(2)
        .says("cut short");
}

#[test]
fn the_options_are_keys_of_the_config_file() {
    let sandbox = Sandbox::new();
    let config = format!(
        "[check.add]\nrun = '{ADD}'\nrace = '{ADD}'\nsetup = 'echo 0 > n'\nread = 'cat n'\nfs = ['kill']\n\
         pause = '1s'\npreemptions = 1\nrace-threads = false\nno-namespace = true\n"
    );
    sandbox.write("crashgate.toml", config);
    let report = sandbox.run("check --json").exits(1).json();
    assert_eq!(report["findings"][0]["kind"], "race");
    assert_eq!(report["races"]["preemptions"], 1);
}

/// Each layout starts with the first half of its input. The rest is written while it is maintained, and read.
#[test]
fn our_own_commands_hold_against_each_other() {
    for layout in LAYOUTS {
        let sandbox = Sandbox::new();
        let input =
            std::fs::read_to_string(fixtures::folder().join(format!("0.1/{}.input", layout.name)));
        let input = input.unwrap();
        let lines: Vec<&str> = input.split_inclusive('\n').collect();
        let (first, rest) = lines.split_at(lines.len() - 1);
        sandbox.write("first", first.concat());
        sandbox.write("rest", rest.concat());
        let ours = |arguments: &str| format!("'{BINARY}' {arguments}");
        let write = |part| format!(r#"{} < "$CRASHGATE_ROOT/{part}""#, ours(layout.write));
        let setup = format!("mkdir {}; {1}; {1}", layout.name, write("first"));
        let read = ours(layout.read);
        for rival in [ours(layout.maintain), write("first"), read.clone()] {
            let options = [
                "--setup", &setup, "--read", &read, "--race", &rival, "--json",
            ];
            let bounds = [
                "--preemptions",
                "1",
                "--sample",
                &orders_max(),
                "--ignore",
                "transaction .* ms",
            ];
            let ran = race(&sandbox, &[&options, &bounds], &write("rest"));
            println!("{rival}: {}", ran.exits(0).json()["races"]);
        }
    }
}

/// Set `CRASHGATE_RACE_ORDERS` high to try all orders of our own commands.
fn orders_max() -> String {
    std::env::var("CRASHGATE_RACE_ORDERS").unwrap_or("12".into())
}

const NODE_ADD: &str = "const fs = require('fs/promises');
    const add = async name => {
        await fs.writeFile(name, `${Number(await fs.readFile('n')) + 1}\\n`);
        await fs.rename(name, 'n');
    };";

#[test]
#[ignore = "needs node"]
fn calls_on_the_thread_pool_of_node_are_one_line_of_work() {
    let sandbox = Sandbox::new();
    sandbox.write("one.js", format!("{NODE_ADD} add(`t${{process.pid}}`)"));
    sandbox.write("two.js", format!("{NODE_ADD} add('a'); add('b')"));
    let node = |file| format!(r#"node "$CRASHGATE_ROOT/{file}""#);
    race(
        &sandbox,
        &[&COUNTER, &["--race", &node("one.js")]],
        &node("one.js"),
    )
    .exits(1)
    .says("lost update");
    race(&sandbox, &[&COUNTER, &["--race-threads"]], &node("two.js"))
        .exits(1)
        .says("race: lost update");
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_in_wal_mode_holds_and_its_mapping_is_named() {
    let sql = |statement| format!("sqlite3 -cmd '.timeout 20000' db '{statement}'");
    let setup = sql("pragma journal_mode = wal; create table t(n); insert into t values(0)");
    let add = sql("update t set n = n + 1");
    let options = [
        "--setup",
        &setup,
        "--read",
        &sql("select n from t"),
        "--race",
        &add,
        "--sample",
        "30",
    ];
    race(&Sandbox::new(), &[&options], &add)
        .exits(0)
        .says("mapping of");
}

/// Every order ends well, since the program saves once more under the lock. Only a kill before that shows the loss.
#[test]
fn a_kill_inside_a_race_is_found_and_replayed_until_it_is_fixed() {
    const LOCK: &str = "exec 9< .; flock 9";
    const SAVE: &str = "echo 1 > t; mv t n";
    let sandbox = Sandbox::new();
    sandbox.write("save", format!("{SAVE}; echo saved; {LOCK}; {SAVE}"));
    let rewrite = format!("{LOCK}; read v < n; echo $v > u; mv u n");
    let options = ["--ack=^saved", "--preemptions=1", "--race", &rewrite];
    let check = || {
        race(
            &sandbox,
            &[&COUNTER, &options],
            r#". "$CRASHGATE_ROOT/save""#,
        )
    };
    check()
        .exits(1)
        .says("a kill during this order loses what A")
        .says("after a kill, read prints `0` in place of `1`");
    sandbox.run("replay crashgate-out/findings/1").exits(1);

    sandbox.write("save", format!("{LOCK}; {SAVE}; echo saved; {SAVE}"));
    sandbox.run("replay crashgate-out/findings/1").exits(0);
    check().exits(0).says("Crashes inside those orders");
}

/// One finds the file that the other has just made, and exits before that is durable.
#[test]
fn a_power_cut_inside_a_race_finds_a_command_that_relies_on_unsynced_work() {
    const MAKE: &str = "echo x > t.$$; sync t.$$; mv t.$$ f";
    let check = |options: &[&str], script: &str| {
        let common = [
            "--read",
            "cat f || :",
            "--preemptions",
            "1",
            "--race",
            script,
        ];
        Sandbox::new().check(&[&common, options].concat(), script)
    };
    let trusting = format!("[ -e f ] || {{ {MAKE}; sync .; }}");
    check(&[], &trusting)
        .exits(1)
        .says("a power cut during this order loses what")
        .says("sync what another command wrote");
    check(&["--allow", "undone"], &trusting).exits(0);
    check(&[], &format!("[ -e f ] || {{ {MAKE}; }}; sync .")).exits(0);
}

#[test]
fn what_a_crash_does_with_no_race_is_not_blamed_on_one() {
    let synced = "echo 1 > t; sync t; mv t n; sync .";
    let options = ["--preemptions", "0", "--race", "echo 2 > u; mv u n"];
    Sandbox::new()
        .check(&[&COUNTER[..], &options].concat(), synced)
        .exits(0)
        .says("a crash harms the commands even one after another");

    // Both can be between their commits, as they are in no serial order.
    let commits = |name: &str| format!("for i in 1 2; do : > {name}$i; echo saved {name}$i; done");
    let options = [
        "--read",
        "ls",
        "--ack",
        r"^saved (?<item>\S+)",
        "--no-prune",
        "--preemptions=1",
        "--race",
        &commits("b"),
    ];
    race(&Sandbox::new(), &[&options], &commits("a"))
        .exits(0)
        .says("only required to be readable");
}
