//! Decoding the calls that take locks or wait for some time. Only the scheduler of a race stops at them.

use std::io;
use std::mem::offset_of;
use std::time::Duration;

use libc::*;
use rustix::time::{ClockId, clock_gettime};

use super::arguments::Arguments;
use super::call::{Action, Call, LockChange, LockRequest, Nap};

pub fn flock(it: &Arguments) -> Call {
    let change = match it.int(1) & !LOCK_NB {
        LOCK_SH => LockChange::Shared,
        LOCK_EX => LockChange::Exclusive,
        _ => LockChange::Release,
    };
    let request = LockRequest {
        change,
        bytes: 0..u64::MAX,
        waits: !it.has(1, LOCK_NB),
        is_per_process: false,
    };
    Action::Lock(request).on([it.fd(0)])
}

pub fn fcntl(it: &Arguments) -> io::Result<Call> {
    let command = it.int(1);
    let is_per_process = matches!(command, F_GETLK | F_SETLK | F_SETLKW);
    if !is_per_process && !matches!(command, F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW) {
        return Ok(Action::Harmless.on([]));
    }
    let lock = it.bytes_at(2, size_of::<libc::flock>())?;
    let short = |offset: usize| i16::from_ne_bytes([lock[offset], lock[offset + 1]]).into();
    let long = |offset: usize| {
        lock[offset..]
            .first_chunk()
            .copied()
            .map_or(0, i64::from_ne_bytes)
    };
    let change = match short(offset_of!(libc::flock, l_type)) {
        _ if matches!(command, F_GETLK | F_OFD_GETLK) => LockChange::Test,
        F_RDLCK => LockChange::Shared,
        F_WRLCK => LockChange::Exclusive,
        _ => LockChange::Release,
    };
    let start = long(offset_of!(libc::flock, l_start)) as u64;
    // A range that is counted backwards, or from anywhere but the start, is taken for the whole file.
    let bytes = match (
        short(offset_of!(libc::flock, l_whence)),
        long(offset_of!(libc::flock, l_len)),
    ) {
        (SEEK_SET, 0) => start..u64::MAX,
        (SEEK_SET, length @ 1..) => start..start.saturating_add(length as u64),
        _ => 0..u64::MAX,
    };
    let request = LockRequest {
        change,
        bytes,
        waits: matches!(command, F_SETLKW | F_OFD_SETLKW),
        is_per_process,
    };
    Ok(Action::Lock(request).on([it.fd(0)]))
}

/// The `timespec` that an argument points to; `None` for a wait with no end.
fn time_at(it: &Arguments, index: usize) -> io::Result<Option<Duration>> {
    if it.word(index) == 0 {
        return Ok(None);
    }
    let [seconds, nanoseconds] = it.words_at(index)?;
    Ok(Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds)))
}

fn time_until(deadline: Duration, is_real_time: bool) -> Duration {
    let clock = if is_real_time {
        ClockId::Realtime
    } else {
        ClockId::Monotonic
    };
    deadline.saturating_sub(clock_gettime(clock).try_into().unwrap_or_default())
}

fn nap(time: Option<Duration>, is_plain: bool, result_at_timeout: i64) -> Call {
    let nap = |time| {
        Action::Nap(Nap {
            time,
            is_plain,
            result_at_timeout,
        })
    };
    time.map_or(Action::Harmless, nap).on([])
}

pub fn for_time(it: &Arguments, index: usize, is_plain: bool) -> io::Result<Call> {
    let time = time_at(it, index)?.filter(|time| !time.is_zero());
    Ok(nap(time, is_plain, 0))
}

pub fn for_milliseconds(count: i32, is_plain: bool) -> Call {
    let time = (count > 0).then(|| Duration::from_millis(count as u64));
    nap(time, is_plain, 0)
}

/// A deadline that has passed still makes a nap: on a busy machine, any short one has.
pub fn clock_nanosleep(it: &Arguments) -> io::Result<Call> {
    let mut time = time_at(it, 2)?;
    if it.has(1, TIMER_ABSTIME) {
        time = time.map(|deadline| time_until(deadline, it.int(0) == CLOCK_REALTIME));
    }
    Ok(nap(time, true, 0))
}

pub fn futex(it: &Arguments) -> io::Result<Call> {
    let is_real_time = it.has(1, FUTEX_CLOCK_REALTIME);
    let time = match it.int(1) & FUTEX_CMD_MASK {
        FUTEX_WAIT => time_at(it, 3)?,
        FUTEX_WAIT_BITSET => time_at(it, 3)?.map(|deadline| time_until(deadline, is_real_time)),
        _ => None,
    };
    Ok(nap(time, false, -i64::from(ETIMEDOUT)))
}
