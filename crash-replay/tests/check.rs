//! A check from another project's `cargo test`, on a program that writes only through a mapping.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(unsafe_code, clippy::disallowed_methods)]

mod child;

use std::fs::File;
use std::os::fd::AsRawFd;

use child::this_test;
use crash_replay::Program;
use crash_replay::check::{Check, Harm, Outcome, Verdict};

/// The first byte of `f` says which of two later pages holds the value. The program fills the other, then switches.
fn switch_slots(sync_value: bool, sync_switch: bool) -> Program {
    this_test(|| {
        let file = File::options().read(true).write(true).open("f").unwrap();
        let (len, access) = (3 * 4096, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the stores stay inside the mapping of a file of that length.
        unsafe {
            let map = libc::mmap(
                std::ptr::null_mut(),
                len,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            );
            for (offset, bytes, sync) in
                [(2 * 4096, &b"new"[..], sync_value), (0, b"2", sync_switch)]
            {
                map.cast::<u8>()
                    .add(offset)
                    .copy_from(bytes.as_ptr(), bytes.len());
                assert!(!sync || libc::msync(map.add(offset), 4096, libc::MS_SYNC) == 0);
            }
        }
    })
}

fn check(program: Program) -> Outcome {
    let home = tempfile::tempdir().unwrap();
    Check::new(program)
        .env("HOME", home.path().to_str().unwrap())
        .setup("printf '%-4096s' 1 old '' > f")
        .read("tail -c +$(($(head -c 1 f) * 4096 + 1)) f | head -c 3")
        .run()
        .unwrap()
}

#[test]
fn a_mapped_writer_that_syncs_in_order_passes() {
    check(switch_slots(true, true)).assert_pass();
}

#[test]
fn a_mapped_writer_with_no_msync_is_corrupt() {
    let outcome = check(switch_slots(false, false));
    assert_eq!(
        (outcome.verdict, outcome.findings[0].kind),
        (Verdict::Fail, Harm::Corrupt)
    );
    assert_eq!(
        outcome.cases[0].judge().unwrap().unwrap().kind,
        Harm::Corrupt
    );
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| outcome.assert_pass())).is_err()
    );
}

#[test]
fn a_mapped_writer_without_the_last_msync_is_undone() {
    let kinds: Vec<_> = check(switch_slots(true, false))
        .findings
        .iter()
        .map(|finding| finding.kind)
        .collect();
    assert_eq!(kinds, [Harm::Undone]);
}
