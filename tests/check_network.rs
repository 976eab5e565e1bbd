//! Commands reach only the servers that they start, unless `--allow-network` is given. Each server here is our own.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use support::Sandbox;

const MODES: [&str; 2] = ["--seed=0", "--no-namespace"];
const SAFE: &str = "echo new > t; sync t; mv t f; sync .";
const IN_PLACE: &str = "echo new > f";

/// A server that was running before the check.
struct StandIn {
    /// Python that sends to it.
    send: String,
    /// How a warning names it.
    name: String,
    /// Whether anything has come since the last time.
    was_reached: Box<dyn Fn() -> bool>,
}

fn drained(take: impl Fn() -> bool + 'static) -> Box<dyn Fn() -> bool> {
    Box::new(move || std::iter::repeat_with(&take).take_while(|it| *it).count() > 0)
}

fn stand_ins(sandbox: &Sandbox, outside_tmp: &std::path::Path) -> Vec<StandIn> {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (tcp_port, udp_port) = (
        tcp.local_addr().unwrap().port(),
        udp.local_addr().unwrap().port(),
    );
    let (stream_path, datagram_path) = (sandbox.path("s.sock"), outside_tmp.join("d.sock"));
    let stream = UnixListener::bind(&stream_path).unwrap();
    let datagram = UnixDatagram::bind(&datagram_path).unwrap();
    let name = format!("crashgate-test-{tcp_port}");
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    stream.set_nonblocking(true).unwrap();
    datagram.set_nonblocking(true).unwrap();
    nameless.set_nonblocking(true).unwrap();
    vec![
        StandIn {
            send: format!("socket().connect(('127.0.0.1', {tcp_port}))"),
            name: format!("127.0.0.1:{tcp_port}"),
            was_reached: drained(move || tcp.accept().is_ok()),
        },
        StandIn {
            send: format!("socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"),
            name: format!("127.0.0.1:{udp_port}"),
            was_reached: drained(move || udp.recv(&mut [0]).is_ok()),
        },
        StandIn {
            send: format!("socket(AF_UNIX).connect({stream_path:?})"),
            name: "s.sock".into(),
            was_reached: drained(move || stream.accept().is_ok()),
        },
        StandIn {
            send: format!(
                "socket(AF_UNIX, SOCK_DGRAM).sendmsg([b'x'], [], MSG_DONTWAIT, {datagram_path:?})"
            ),
            name: "d.sock".into(),
            was_reached: drained(move || datagram.recv(&mut [0]).is_ok()),
        },
        StandIn {
            send: format!("socket(AF_UNIX).connect('\\0{name}')"),
            name: format!("@{name}"),
            was_reached: drained(move || nameless.accept().is_ok()),
        },
    ]
}

const SEND: &str = r#"/usr/bin/python3 -SE "$CRASHGATE_ROOT/send.py" 2> /dev/null"#;

#[test]
#[ignore = "needs python3"]
fn only_the_setup_reaches_a_running_server_unless_that_is_allowed() {
    let sandbox = Sandbox::new();
    // No overlay lies over this folder.
    let outside_tmp = tempfile::tempdir_in("/var/tmp").unwrap();
    let servers = stand_ins(&sandbox, outside_tmp.path());
    let send_to = |servers: &[StandIn]| {
        let tries = servers
            .iter()
            .map(|it| format!("try: {}\nexcept OSError: pass\n", it.send));
        sandbox.write(
            "send.py",
            format!("from socket import *\n{}", tries.collect::<String>()),
        );
    };
    let assert_reached = |is_expected: bool, when: &str| {
        for server in &servers {
            assert_eq!(
                (server.was_reached)(),
                is_expected,
                "{when}: {}",
                server.name
            );
        }
    };
    // Only a damaged state is reported, so the first run of the read does not give it away.
    let read = format!("test -s f || {SEND}; cat f");
    for mode in MODES {
        let options = [
            mode,
            "--fs",
            "kill",
            "--setup",
            "echo old > f",
            "--read",
            &read,
        ];
        // A warning names only a few.
        for some in servers.chunks(3) {
            send_to(some);
            let ran = sandbox
                .check(&options, IN_PLACE)
                .exits(1)
                .says("--allow-network");
            some.iter().fold(ran, |ran, server| ran.says(&server.name));
        }
        send_to(&servers);
        sandbox.run("replay crashgate-out/findings/1").exits(1);
        sandbox
            .check(&options[..5], &format!("{SEND}; {SAFE}"))
            .exits(0);
        assert_reached(false, mode);

        sandbox
            .check(&[&options[..], &["--allow-network"]].concat(), IN_PLACE)
            .exits(1);
        assert_reached(true, mode);
        sandbox.run("replay crashgate-out/findings/1").exits(1);
        assert_reached(true, "replay");

        let setup = format!("echo old > f; {SEND}");
        sandbox
            .check(&[mode, "--fs", "kill", "--setup", &setup], SAFE)
            .exits(0);
        assert_reached(true, "setup");
    }
}

#[test]
#[ignore = "needs python3"]
fn a_command_reaches_the_servers_that_it_starts() {
    let sandbox = Sandbox::new();
    let source = r#"
import os
from socket import *
for family, address in (AF_INET, ("127.0.0.1", 0)), (AF_UNIX, f"/tmp/own{os.getpid()}"), (AF_UNIX, f"\0{os.getpid()}"):
    server = socket(family); server.bind(address); server.listen(); socket(family).connect(server.getsockname())
server, client = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM)
server.bind(("127.0.0.1", 0)); client.sendto(b"?", server.getsockname()); server.sendto(b"!", server.recvfrom(1)[1])
assert client.recv(1) == b"!"
os.unlink(f"/tmp/own{os.getpid()}")
"#;
    sandbox.write("send.py", source);
    let read = format!("{SEND} && cat f");
    for mode in MODES {
        let options = [
            mode,
            "--fs",
            "kill",
            "--setup",
            "echo old > f",
            "--read",
            &read,
        ];
        let ran = sandbox.check(&options, &format!("{SEND}; {SAFE}")).exits(0);
        assert!(!ran.stderr.contains("--allow-network"), "{}", ran.stderr);
    }
}
