//! The recorder, on real programs. Some tests record this very binary making unusual calls.
#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#![allow(unsafe_code, clippy::disallowed_methods)]

mod child;

use std::fs::{self, File};
use std::io::{IoSlice, Read, Seek, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use child::this_test;
use crash_replay::{
    CallClass, Exit, Fault, FaultKind, NoVerdict, Program, Recording, Timestamp, record,
};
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
        recording.notes[0].contains("io_uring") && recording.notes[1].contains("9999"),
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

/// Runs the program with a fault at the first call that reads as `call` and can fail so.
fn with_fault(program: &Program, kind: FaultKind, call: &str, lasting: bool) -> Recording {
    let calls = run(program.clone(), None).unwrap().calls;
    let position = calls
        .iter()
        .position(|it| it.to_string() == call && it.faults.contains(&kind));
    let fault = Fault {
        kind,
        call: position.unwrap_or_else(|| panic!("no {call} in {calls:#?}")),
        lasting,
    };
    let recording = run(program.clone(), Some(fault)).unwrap();
    assert!(recording.injected);
    recording
}

fn text_of(recording: &Recording, path: &str) -> String {
    let end = recording.trace.end().unwrap();
    String::from_utf8(end.file(path).unwrap().to_vec()).unwrap()
}

fn stderr_of(recording: &Recording) -> String {
    String::from_utf8_lossy(&recording.output().stderr).into()
}

#[test]
fn fails_writes_and_syncs() {
    let program = Program::shell("printf 1234 > t; printf 56 >> t; sync t");
    let after = |kind, lasting| text_of(&with_fault(&program, kind, "write t", lasting), "t");
    assert_eq!(after(FaultKind::NoSpace, false), "56");
    assert_eq!(after(FaultKind::Io, true), "");
    assert_eq!(after(FaultKind::ShortWrite, false), "123456");
    assert_eq!(after(FaultKind::ShortWrite, true), "12");
    let failed = with_fault(&program, FaultKind::FailedSync, "fsync t", false);
    assert_eq!(
        failed.trace.describe()[3..],
        ["#4 fsync t fails", "#5 exit 1"]
    );
}

#[test]
fn a_failed_syncfs_drops_the_pages_of_every_unsynced_file() {
    let program = Program::shell("echo a > a; echo b > b; echo c > c; sync b; sync -f ..");
    assert_eq!(
        steps(&run(program.clone(), None).unwrap())[7],
        "sync everything"
    );
    let failed = with_fault(&program, FaultKind::FailedSync, "syncfs .", false);
    assert_eq!(
        failed.trace.describe()[7..],
        ["#8 fsync a fails", "#9 fsync c fails", "#10 exit 1"]
    );
    assert_eq!(steps(&shell("sync -f /proc")), [""; 0]);
}

#[test]
fn fails_opens_reads_listings_and_stats() {
    let program = Program::shell("ls; stat f; head f; stat missing; true").env("LC_ALL", "C");
    for (kind, call, complaint) in [
        (
            FaultKind::ReadError,
            "list .",
            "reading directory '.': Input/output error",
        ),
        (FaultKind::ReadError, "stat f", "'f': Input/output error"),
        (
            FaultKind::ReadError,
            "stat missing",
            "'missing': Input/output error",
        ),
        (
            FaultKind::ReadError,
            "open f",
            "cannot open 'f' for reading: Input/output error",
        ),
        (FaultKind::TooManyFiles, "open f", "Too many open files"),
        (
            FaultKind::ReadError,
            "read f",
            "error reading 'f': Input/output error",
        ),
    ] {
        let stderr = stderr_of(&with_fault(&program, kind, call, false));
        assert!(stderr.contains(complaint), "{call}: {stderr}");
    }
}

#[test]
fn lists_calls_only_when_faults_are_asked_for() {
    let dir = tempfile::tempdir().unwrap();
    let program = Program::shell("echo a > a; cat a");
    assert_eq!(
        record(&dir, &program, crash_replay::Faults::Off)
            .unwrap()
            .calls,
        []
    );
    let calls = shell("echo a > a").calls;
    let classes: Vec<_> = calls.iter().map(|call| call.class).collect();
    assert_eq!(classes, [CallClass::Create, CallClass::Write]);
}

#[test]
fn a_failed_close_or_synced_write_drops_its_pages() {
    let program = this_test(|| {
        let mut options = File::options();
        let mut synced = options
            .write(true)
            .custom_flags(libc::O_SYNC)
            .open("f")
            .unwrap();
        let result = synced.write(b"new");
        eprint!(
            "{} at {}, ",
            result.is_ok(),
            synced.stream_position().unwrap()
        );
        let mut plain = File::create("g").unwrap();
        plain.write_all(b"new").unwrap();
        // SAFETY: the descriptor is ours, and is not used again.
        eprint!("closed {}", unsafe { libc::close(plain.into_raw_fd()) });
    });
    let write = with_fault(&program, FaultKind::FailedSync, "write f", false);
    assert_eq!(stderr_of(&write), "false at 0, closed 0");
    assert_eq!(steps(&write)[..2], ["write f, 3 bytes", "fsync f fails"]);
    let close = with_fault(&program, FaultKind::FailedClose, "close g", false);
    assert_eq!(stderr_of(&close), "true at 3, closed -1");
    assert_eq!(steps(&close).last().unwrap(), "fsync g fails");
}

#[test]
fn sends_a_signal_when_the_call_returns() {
    let program = Program::shell("trap 'echo handled > h; exit' INT; echo 1 > a; echo 2 > b");
    let interrupted = with_fault(&program, FaultKind::Interrupt, "write a", true);
    let expected = [
        "create a",
        "write a, 2 bytes",
        "create h",
        "write h, 8 bytes",
    ];
    assert_eq!(steps(&interrupted), expected);
    let terminated = with_fault(&program, FaultKind::Terminate, "open a", false);
    assert_eq!(terminated.trace.describe(), ["#1 create a", "#2 exit 143"]);
}

#[test]
fn a_short_write_keeps_its_flags() {
    let program = this_test(|| {
        let file = File::options().write(true).open("f").unwrap();
        let flags = rustix::io::ReadWriteFlags::APPEND | rustix::io::ReadWriteFlags::DSYNC;
        rustix::io::pwritev2(&file, &[IoSlice::new(b"1234")], 0, flags).unwrap();
    });
    let short = with_fault(&program, FaultKind::ShortWrite, "write f", false);
    assert_eq!(
        steps(&short),
        ["write f, 2 bytes at 4", "fdatasync f, bytes 4 to 6"]
    );
}

#[test]
fn msync_counts_only_for_a_descriptor_that_can_write() {
    let program = this_test(|| {
        for (can_write, length) in [(true, 8192), (false, 4096)] {
            let file = File::options()
                .read(true)
                .write(can_write)
                .open("f")
                .unwrap();
            // SAFETY: the mapping is never read or written.
            unsafe {
                let anywhere = std::ptr::null_mut();
                let map = libc::mmap(
                    anywhere,
                    length,
                    libc::PROT_READ,
                    libc::MAP_SHARED,
                    file.as_raw_fd(),
                    0,
                );
                assert_eq!(libc::msync(map, length, libc::MS_SYNC), 0);
            }
        }
    });
    assert_eq!(
        steps(&run(program, None).unwrap()),
        ["fdatasync f, bytes 0 to 8192"]
    );
}

#[test]
fn resolves_paths_inside_a_chosen_root() {
    let program = this_test(|| {
        use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
        std::os::unix::fs::symlink("/../f", "link").unwrap();
        let flags = OFlags::WRONLY | OFlags::TRUNC;
        openat2(
            File::open(".").unwrap(),
            "/link",
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT,
        )
        .unwrap();
    });
    assert_eq!(
        steps(&run(program, None).unwrap())[1..],
        ["truncate f to 0 bytes"]
    );
}

#[test]
fn holes_and_reserved_space_are_not_written_bytes() {
    let recording = shell("truncate -s 2G f; fallocate -p -o 2 -l 1G f; fallocate -l 1G g");
    let expected = [
        "truncate f to 2147483648 bytes",
        "write f, 2 bytes at 2",
        "create g",
        "fallocate g, 1073741824 bytes",
    ];
    let mut steps = steps(&recording);
    steps.retain(|step| !step.starts_with("fsync"));
    assert_eq!(steps, expected);
}

#[test]
fn refuses_a_misaligned_direct_write_even_on_a_tmpfs() {
    let program = this_test(|| {
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .custom_flags(libc::O_DIRECT);
        let refusal = options.open("t").and_then(|mut file| file.write(b"new"));
        assert_eq!(refusal.unwrap_err().raw_os_error(), Some(libc::EINVAL));
    });
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    assert!(
        record(&dir, &program, None)
            .unwrap()
            .output()
            .exit
            .success()
    );
}

#[test]
fn the_trace_has_the_times_that_the_files_have() {
    let dir = tempfile::tempdir().unwrap();
    let script = "mkdir d e; echo a > d/a; mv d/a e/a; ln -s a e/l; : > empty; sleep 0.02; : > empty; echo > t";
    let end = record(&dir, &Program::shell(script), None)
        .unwrap()
        .trace
        .end()
        .unwrap();
    for path in [".", "d", "e", "e/a", "e/l", "empty", "t"] {
        let real = Timestamp::modified(&dir.path().join(path).symlink_metadata().unwrap());
        assert_eq!(end[end.lookup(path).unwrap()].mtime, real, "{path}");
    }
}

#[test]
fn output_that_could_fall_inside_a_sync_comes_before_it() {
    let program = this_test(|| {
        let (mut replies, mut reply) = std::io::pipe().unwrap();
        let (mut requests, mut request) = std::io::pipe().unwrap();
        std::thread::spawn(move || {
            while replies.read_exact(&mut [0]).is_ok() {
                std::thread::sleep(Duration::from_millis(5));
                std::process::Command::new("true").status().unwrap();
                println!("saved");
                request.write_all(b".").unwrap();
            }
        });
        let mut log = File::options().append(true).open("f").unwrap();
        for is_early in [true, false] {
            log.write_all(b"x").unwrap();
            if !is_early {
                log.sync_all().unwrap();
            }
            reply.write_all(b".").unwrap();
            log.sync_data().unwrap();
            requests.read_exact(&mut [0]).unwrap();
        }
    });
    let lines = run(program, None).unwrap().trace.describe();
    let verbs = lines.iter().map(|line| line.split(' ').nth(1).unwrap());
    let verbs: Vec<_> = verbs.skip_while(|verb| *verb != "write").collect();
    let expected = [
        "write",
        "print",
        "fdatasync",
        "write",
        "fsync",
        "print",
        "fdatasync",
        "exit",
    ];
    assert_eq!(verbs, expected);
}

#[test]
fn a_task_that_spins_for_ever_does_not_hold_up_syncs() {
    let recording = shell("while :; do :; done & for i in $(seq 40); do sync f; done; kill $!");
    assert_eq!(steps(&recording), ["fsync f"; 40]);
}

#[test]
fn keeps_the_write_of_a_thread_that_dies_in_it() {
    let program = this_test(|| {
        std::thread::spawn(|| {
            loop {
                fs::write("t", vec![1; 1 << 20]).unwrap();
                fs::rename("t", "f").unwrap();
            }
        });
        std::thread::sleep(Duration::from_millis(20));
    });
    // `record` compares the replayed files with the real ones.
    for _ in 0..10 {
        assert!(run(program.clone(), None).unwrap().output().exit.success());
    }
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
