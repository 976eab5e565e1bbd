//! Choosing `$CRASHGATE_PORT`.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

/// Below the ports that the kernel hands to outgoing connections, which could take ours at any time.
const CANDIDATES: Range<u16> = 12_000..32_000;
const TRIES_MAX: usize = 100;

/// A port that is free now. It is picked at random, so that checks that run side by side differ.
pub fn pick() -> u16 {
    let random = || rand::random_range(CANDIDATES);
    let mut candidates = std::iter::repeat_with(random).take(TRIES_MAX);
    // With no network at all, any number serves.
    candidates
        .find(|port| is_free(*port))
        .unwrap_or_else(random)
}

/// The test does without `SO_REUSEADDR`, as a server may, so a connection that is still closing counts.
pub fn is_free(port: u16) -> bool {
    let socket = socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    );
    let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    socket.and_then(|socket| bind(socket, &address)).is_ok()
}
