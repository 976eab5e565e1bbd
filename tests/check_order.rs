//! The recorder supplies no order that the program lacks: each program here is safe only by luck, and has a fixed twin.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

const PYTHON: &str = "/usr/bin/python3 -SE";

/// Checks a Python program, which is told whether to have its bug.
fn check(options: &[&str], source: &str, has_bug: bool) -> Ran {
    let sandbox = Sandbox::new();
    let has_bug = u8::from(has_bug);
    sandbox.write(
        "p.py",
        format!("import mmap, os, sys, threading, time\nBUG = {has_bug}\n{source}"),
    );
    let options = [&["--crashes", "1"], options].concat();
    sandbox.check(
        &options,
        &format!(r#"exec {PYTHON} "$CRASHGATE_ROOT/p.py""#),
    )
}

#[track_caller]
fn assert_twins(options: &[&str], source: &str) -> Ran {
    check(options, source, false).exits(0);
    check(options, source, true).exits(1)
}

const LIST: [&str; 6] = [
    "--fs",
    "ext4",
    "--setup",
    "echo old > o; echo o > list",
    "--read",
    "cat $(cat list)",
];
const PUBLISH: &str = r#"
a = os.open("a", os.O_WRONLY | os.O_CREAT); os.write(a, b"A\n")
def publish(wait):
    with open("t", "w") as t: print("a", file=t, flush=True); os.fsync(t.fileno())
    if not BUG: wait()
    os.rename("t", "list"); os.fsync(os.open(".", 0))
"#;

#[test]
#[ignore = "needs python3"]
fn a_sync_that_nobody_waits_for_outlasts_a_sleep_a_timer_and_other_syncs() {
    for meanwhile in ["pass", "time.sleep(0.6)", "sync.join(0.3)"] {
        let source = format!(
            "{PUBLISH}sync = threading.Thread(target=os.fsync, args=[a]); sync.start(); {meanwhile}; publish(sync.join)"
        );
        assert_twins(&LIST, &source);
    }
}

#[test]
#[ignore = "needs python3"]
fn the_sync_that_nobody_waits_for_may_be_the_main_threads() {
    let source = format!(
        "{PUBLISH}done = threading.Event(); threading.Thread(target=publish, args=[done.wait]).start()\n\
         os.fsync(a); done.set()"
    );
    assert_twins(&LIST, &source);
}

#[test]
#[ignore = "needs python3"]
fn a_sync_does_not_cover_what_is_written_while_it_runs() {
    let source = r#"
log = os.open("log", os.O_WRONLY | os.O_APPEND); os.write(log, b"1.\n")
sync = threading.Thread(target=os.fsync, args=[log]); sync.start(); time.sleep(0.3)
os.write(log, b"2.\n"); sync.join()
if not BUG: os.fsync(log)
"#;
    let log = [
        "--fs",
        "ext4",
        "--setup",
        ": > log",
        "--read",
        r"grep -x '2\.' log; true",
    ];
    assert_twins(&log, source).says("undone");
}

const MAPPED: [&str; 6] = [
    "--fs",
    "kill",
    "--setup",
    "printf 0 > f; truncate -s 20000 f",
    "--assert",
    "",
];
const MAP: &str = "m = mmap.mmap(os.open('f', os.O_RDWR), 0)\n";

/// The first byte says that the record is there.
fn check_record(source: &str) {
    let mut options = MAPPED;
    options[5] = "test $(head -c 1 f) = 0 || test $(tr -cd x < f | wc -c) = 9000";
    assert_twins(&options, &format!("{MAP}{source}"));
}

#[test]
#[ignore = "needs python3"]
fn stores_into_a_mapping_are_seen_in_their_order() {
    check_record("if BUG: m[0] = 49\nm[1:9001] = b'x' * 9000; m[0] = 49");
}

#[test]
#[ignore = "needs python3"]
fn a_store_that_is_taken_back_is_seen_in_a_child_and_in_a_thread() {
    let work =
        "def work():\n  if BUG: m[0] = 49; m[0] = 48\n  m[1:9001] = b'x' * 9000; m[0] = 49\n";
    check_record(&format!("{work}os.wait() if os.fork() else work()"));
    check_record(&format!(
        "{work}t = threading.Thread(target=work); t.start(); t.join()"
    ));
}

#[test]
#[ignore = "needs python3"]
fn the_kernel_can_still_write_into_a_mapping() {
    check_record(
        "r, w = os.pipe(); os.write(w, b'x' * 9000)\nif BUG: m[0] = 49\n\
         assert os.readv(r, [memoryview(m)[1:9001]]) == 9000\nm[0] = 49",
    );
}

#[test]
#[ignore = "needs python3"]
fn stores_whose_order_is_lost_give_no_pass_unless_nothing_reads_them() {
    let source = |name| {
        format!(
            "f = os.open('{name}', os.O_RDWR | os.O_CREAT); os.ftruncate(f, 9); m = mmap.mmap(f, 0)\n\
         for _ in range(20001): m[8] = 0\nm[7] = 1; m.flush(); os.rename('{name}', 'f')"
        )
    };
    let options = [
        "--fs",
        "kill",
        "--setup",
        "truncate -s 9 f",
        "--read",
        "od f",
    ];
    check(&options, &source("f"), false)
        .exits(2)
        .says("the order of the stores");
    check(&options, &source("t"), false).exits(0);
}

#[test]
#[ignore = "needs python3"]
fn a_punch_puts_its_end_on_the_disk_as_the_size() {
    let source = "import ctypes; f = os.open('f', os.O_WRONLY | os.O_APPEND); os.write(f, b'x' * 4096)\n\
                  if not BUG: os.fsync(f)\n\
                  assert ctypes.CDLL(None).fallocate(f, 3, ctypes.c_long(4096), ctypes.c_long(50)) == 0";
    let size = "grep -qa y f && test $(wc -c < f) != 4146";
    assert_twins(
        &[
            "--fs",
            "ext4",
            "--setup",
            "yes | head -c 4096 > f",
            "--assert",
            size,
        ],
        source,
    );
}

#[test]
fn no_kill_leaves_a_punch_half_done() {
    let options = [
        "--fs",
        "kill",
        "--setup",
        "seq 9000 > f",
        "--read",
        "cksum f",
    ];
    Sandbox::new()
        .check(&options, "fallocate -p -o 100 -l 20000 f")
        .exits(0);
    let overwrite = "dd if=/dev/zero of=f bs=20000 count=1 conv=notrunc";
    Sandbox::new().check(&options, overwrite).exits(1);
}
