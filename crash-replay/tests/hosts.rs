//! A host that cannot trace is told what it lacks. Each test takes one call away from a process of its own.
#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#![allow(unsafe_code)]

use std::process::Command;

use crash_replay::{Faults, NoVerdict, Program, record};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

const IN_CHILD: &str = "HOSTS_TEST_CHILD";

/// Makes the call with this number fail in this thread and in all that it starts.
fn take_away(number: c_long, errno: i32) {
    let instruction = |code: u32, k: u32, jf: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 1),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the kernel copies the program, which is alive for the call.
    let result = unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const program,
        )
    };
    assert_eq!(result, 0);
}

/// The host is probed once in a process, so the calling test runs again in a new one.
fn assert_advice(number: c_long, errno: i32, advice: &str) {
    if std::env::var_os(IN_CHILD).is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again
            .args(["--exact", &name])
            .env(IN_CHILD, "1")
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
        return;
    }
    take_away(number, errno);
    let dir = tempfile::tempdir().unwrap();
    match record(&dir, &Program::new("true"), Faults::Off) {
        Err(NoVerdict::CannotTrace(reason)) => assert!(reason.contains(advice), "{reason}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_emulator_has_no_ptrace() {
    assert_advice(libc::SYS_ptrace, libc::ENOSYS, "qemu-user");
}

#[test]
fn an_old_container_profile_forbids_ptrace() {
    assert_advice(libc::SYS_ptrace, libc::EPERM, "--cap-add SYS_PTRACE");
}

#[test]
fn a_container_profile_forbids_reading_memory() {
    assert_advice(
        libc::SYS_process_vm_readv,
        libc::EPERM,
        "process_vm_readv is not allowed",
    );
}

#[test]
fn a_sandbox_has_no_seccomp_filters() {
    assert_advice(libc::SYS_prctl, libc::EINVAL, "gVisor");
}
