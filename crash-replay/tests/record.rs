//! The recorder, on real programs. Some tests record this very binary making unusual calls.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(unsafe_code, clippy::disallowed_methods)]

mod child;

use std::fs::{self, File};
use std::io::{IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use child::this_test;
use crash_replay::{Exit, Fault, FaultKind, NoVerdict, Program, Recording, record};
use rustix::fs::{AtFlags, CWD, FallocateFlags, RenameFlags};

fn run(program: Program, fault: Option<Fault>) -> Result<Recording, NoVerdict> {
    let (dir, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("f"), "old\n").unwrap();
    record(dir.path(), &program.env("HOME", home.path()), fault)
}

fn shell(script: &str) -> Recording {
    run(Program::shell(script), None).unwrap()
}

/// The operations on files, without their numbers.
fn steps(recording: &Recording) -> Vec<String> {
    assert!(
        recording.output().exit.success(),
        "{}",
        recording.output().stderr.escape_ascii()
    );
    let lines = recording
        .trace
        .describe()
        .into_iter()
        .map(|line| line.split_once(' ').unwrap().1.to_owned());
    lines
        .filter(|step| !step.starts_with("print") && !step.starts_with("exit"))
        .collect()
}

#[test]
fn follows_children_redirections_and_output() {
    let recording = shell(
        "echo new > t; sync t; echo saved; mv t f; sync .; mkdir d; cd d; ln -s ../f l; echo x >> l",
    );
    assert_eq!(
        recording.trace.describe(),
        [
            "#1 create t",
            "#2 write t, 4 bytes",
            "#3 fsync t",
            "#4 print 6 bytes",
            "#5 rename t → f",
            "#6 fsync .",
            "#7 mkdir d",
            "#8 symlink d/l → ../f",
            "#9 write f, 2 bytes at 4",
            "#10 exit 0"
        ]
    );
    assert_eq!(recording.output().stdout, b"saved\n");
}

#[test]
fn sees_bytes_that_the_kernel_copies() {
    let end = shell("cp f g; cat f g > h; ln h i; rm h; chmod 600 i")
        .trace
        .end()
        .unwrap();
    assert_eq!(**end.file("i").unwrap(), *b"old\nold\n");
}

#[test]
fn waits_for_a_child_that_outlives_the_program() {
    let recording = shell("(sleep 0.2; echo late > g) &");
    assert_eq!(
        recording.trace.describe(),
        ["#1 exit 0", "#2 create g", "#3 write g, 5 bytes"]
    );
}

#[test]
fn ends_a_hung_program_and_a_daemon_at_the_timeout() {
    let limited = |script| {
        run(
            Program::shell(script).timeout(Duration::from_millis(500)),
            None,
        )
        .unwrap()
    };
    assert_eq!(limited("sleep 100").output().exit, Exit::TimedOut);
    let daemon = limited("setsid sleep 100 & echo $!");
    assert!(daemon.output().exit.success() && daemon.notes[0].contains("background"));
    let id = String::from_utf8(daemon.output().stdout.clone()).unwrap();
    assert!(
        fs::read(format!("/proc/{}/cmdline", id.trim()))
            .unwrap_or_default()
            .is_empty()
    );
}

#[test]
fn understands_unusual_calls() {
    let program = this_test(|| {
        let open = |path, flags| {
            File::options()
                .read(true)
                .write(true)
                .custom_flags(flags)
                .open(path)
                .unwrap()
        };
        let mut unnamed = open(".", libc::O_TMPFILE);
        assert_eq!(
            unnamed
                .write_vectored(&[IoSlice::new(b"ab"), IoSlice::new(b"cde")])
                .unwrap(),
            5
        );
        let by_number = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
        rustix::fs::linkat(CWD, by_number, CWD, "g", AtFlags::SYMLINK_FOLLOW).unwrap();
        rustix::fs::renameat_with(CWD, "f", CWD, "g", RenameFlags::EXCHANGE).unwrap();
        open("g", libc::O_DSYNC | libc::O_APPEND)
            .write_all(b"more")
            .unwrap();
        rustix::fs::fallocate(&unnamed, FallocateFlags::empty(), 0, 100).unwrap();
        rustix::fs::fallocate(
            &unnamed,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            1,
            2,
        )
        .unwrap();
        rustix::fs::sendfile(&unnamed, open("g", 0), None, 3).unwrap();
        fs::remove_file("f").unwrap();
        unnamed.set_len(1).unwrap();
    });
    assert_eq!(
        steps(&run(program, None).unwrap()),
        [
            "create an unnamed file",
            "write an unnamed file, 5 bytes",
            "link an unnamed file as g",
            "exchange f ↔ g",
            "write g, 4 bytes at 4",
            "fdatasync g, bytes 4 to 8",
            "fallocate f, 100 bytes",
            "write f, 2 bytes at 1",
            "write f, 3 bytes at 5",
            "unlink f",
            "truncate f (deleted) to 1 byte"
        ]
    );
}

#[test]
fn sees_stores_through_a_mapping_made_writable_later() {
    let program = this_test(|| {
        let file = File::options().read(true).write(true).open("f").unwrap();
        // SAFETY: the stores stay inside the mapping of a four-byte file.
        unsafe {
            let map = libc::mmap(
                std::ptr::null_mut(),
                4,
                libc::PROT_READ,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            );
            libc::mprotect(map, 4, libc::PROT_READ | libc::PROT_WRITE);
            map.cast::<u8>().write_volatile(b'O');
            libc::msync(map, 4, libc::MS_SYNC);
            map.cast::<u8>().add(2).write_volatile(b'D');
        }
    });
    let expected = [
        "write f, 1 byte",
        "fdatasync f, bytes 0 to 4096",
        "write f, 1 byte at 2",
    ];
    assert_eq!(steps(&run(program, None).unwrap()), expected);
}

#[test]
fn orders_the_appends_of_racing_threads() {
    let program = this_test(|| {
        let append = |byte| {
            (0..50).for_each(|_| {
                File::options()
                    .append(true)
                    .open("f")
                    .unwrap()
                    .write_all(&[byte])
                    .unwrap()
            })
        };
        std::thread::scope(|scope| {
            (b'a'..b'e').for_each(|byte| drop(scope.spawn(move || append(byte))))
        });
    });
    // `record` has compared the replayed bytes with the real ones.
    assert_eq!(steps(&run(program, None).unwrap()).len(), 200);
}

#[test]
fn refuses_io_uring_and_reports_unknown_calls() {
    let program = this_test(|| {
        // SAFETY: neither call reaches an implementation.
        unsafe {
            libc::syscall(9999);
            assert_eq!(
                libc::syscall(libc::SYS_io_uring_setup, 1, [0_u8; 120].as_mut_ptr()),
                -1
            );
        }
        assert_eq!(
            std::io::Error::last_os_error().raw_os_error(),
            Some(libc::ENOSYS)
        );
    });
    let recording = run(program, None).unwrap();
    assert!(recording.output().exit.success());
    assert!(
        recording.notes[0].contains("9999") && recording.notes[1].contains("io_uring"),
        "{:?}",
        recording.notes
    );
}

#[test]
fn a_write_by_someone_else_means_no_recording() {
    let dir = tempfile::tempdir().unwrap();
    let outcome = std::thread::scope(|scope| {
        let program = Program::shell(": > started; until [ -e g ]; do sleep 0.01; done");
        let recording = scope.spawn({
            let dir = dir.path();
            move || record(dir, &program, None)
        });
        while !dir.path().join("started").exists() {
            std::thread::sleep(Duration::from_millis(5));
        }
        fs::write(dir.path().join("g"), "unseen").unwrap();
        recording.join().unwrap()
    });
    assert!(matches!(outcome, Err(NoVerdict::MissedWrite(why)) if why.starts_with("g changed")));
}

#[test]
fn lists_lasting_changes_outside() {
    let other = tempfile::tempdir().unwrap();
    let other = other.path().canonicalize().unwrap();
    let program = Program::shell("echo > $O/kept; echo > $O/gone; rm $O/gone; echo > /dev/null")
        .env("O", &other);
    assert_eq!(run(program, None).unwrap().outside, [other.join("kept")]);
}

#[test]
fn refuses_a_recording_past_the_limit() {
    for script in ["truncate -s 100G f", "fallocate -l 100G f"] {
        assert!(
            matches!(
                run(Program::shell(script), None),
                Err(NoVerdict::TooLarge(_))
            ),
            "{script}"
        );
    }
}

#[test]
fn injects_each_kind_of_fault() {
    let script = "printf 1234 > t; printf 56 >> t; sync t";
    let calls = shell(script).calls;
    assert_eq!(
        calls
            .iter()
            .map(|call| call.faults.len())
            .collect::<Vec<_>>(),
        [2, 3, 3, 1]
    );
    let with = |kind, call, lasting| {
        let recording = run(
            Program::shell(script),
            Some(Fault {
                kind,
                call,
                lasting,
            }),
        )
        .unwrap();
        assert!(recording.injected);
        (
            String::from_utf8(recording.trace.end().unwrap().file("t").unwrap().to_vec()).unwrap(),
            recording,
        )
    };
    assert_eq!(with(FaultKind::NoSpace, 1, false).0, "56");
    assert_eq!(with(FaultKind::Io, 1, true).0, "");
    assert_eq!(with(FaultKind::ShortWrite, 1, false).0, "123456");
    assert_eq!(with(FaultKind::ShortWrite, 1, true).0, "12");
    let failed = with(FaultKind::FailedSync, 3, false).1;
    assert_eq!(
        failed.trace.describe()[3..],
        ["#4 fsync t fails", "#5 exit 1"]
    );
}

#[test]
fn feeds_standard_input_and_names_a_missing_program() {
    let recording = run(Program::shell("cat > g").stdin("fed"), None).unwrap();
    assert_eq!(**recording.trace.end().unwrap().file("g").unwrap(), *b"fed");
    assert!(matches!(
        run(Program::new("no-such-program"), None),
        Err(NoVerdict::CannotStart { .. })
    ));
}
