//! Keeps commands from reaching servers that they did not start.
//!
//! They run hundreds of times, on damaged data, and must not pass that on to anything real. In a namespace they have a
//! network of their own, which leaves only sockets that are files to be guarded here. Without one, a socket is theirs
//! if one of them has been seen to use it.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use procfs_core::net::{TcpNetEntries, TcpState, UdpNetEntries};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI};
use rustix::io::Errno;

use super::call::{Action, Address, Call, Target};
use super::places::Place;
use super::shadow::Shadow;
use super::site::Site;
use super::tracee::Tracee;
use crate::text::{printable, shown_path};

/// What the commands of one run have done with sockets.
pub struct Network<'a> {
    site: Site<'a>,
    /// By inode number.
    sockets: BTreeSet<u64>,
    /// The ports that they have asked for.
    ports: BTreeSet<u16>,
    /// The socket files that they have made.
    files: BTreeSet<PathBuf>,
    /// The addresses that were refused, in words.
    pub refused: BTreeSet<String>,
}

/// Who is at an address.
#[derive(PartialEq, Eq)]
enum Owner {
    Us,
    Nobody,
    Another,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Tcp,
    Udp,
}

impl<'a> Network<'a> {
    pub fn new(site: Site<'a>) -> Self {
        Self {
            site,
            sockets: BTreeSet::new(),
            ports: BTreeSet::new(),
            files: BTreeSet::new(),
            refused: BTreeSet::new(),
        }
    }

    /// Takes note of a call, and gives the error with which it must fail, if it must.
    pub fn vet(&mut self, tracee: Tracee, call: &Call, shadow: Option<&Shadow>) -> Option<Errno> {
        let (Action::Bind { socket, .. }
        | Action::Listen { socket }
        | Action::Reach { socket, .. }) = call.action
        else {
            return None;
        };
        let socket = Target::Descriptor(socket);
        self.sockets
            .extend(tracee.metadata(&socket).map(|real| real.ino()));
        match &call.action {
            Action::Bind { port, .. } => {
                self.ports.extend(*port);
                if let Some(namespace) = self.site.namespace().filter(|_| port.is_some()) {
                    namespace.note_port_used();
                }
                // No socket can be bound to a file that exists.
                let made = call.files.iter().filter(|it| tracee.metadata(it).is_err());
                self.files
                    .extend(made.filter_map(|file| tracee.path_of(file).ok()));
                None
            }
            Action::Reach { addresses, .. } => {
                let protocol = || protocol_of(&tracee.reach(&socket));
                let mut addresses = addresses.iter();
                addresses.find_map(|address| self.vet_address(tracee, address, protocol, shadow))
            }
            _ => None,
        }
    }

    fn vet_address(
        &mut self,
        tracee: Tracee,
        address: &Address,
        protocol: impl Fn() -> Option<Protocol>,
        shadow: Option<&Shadow>,
    ) -> Option<Errno> {
        let (owner, name) = match address {
            Address::Other { family } => (Owner::Another, format!("an address of family {family}")),
            Address::Internet(address) if !is_local(address.ip()) => {
                self.refused.insert(address.to_string());
                return Some(Errno::NETUNREACH);
            }
            Address::Internet(address) => {
                let protocol = protocol();
                let owner = self.owner_of_port(tracee, address.port(), protocol);
                // A firewall rule can send on a port at which nobody listens. The kernel would answer the same.
                let is_shared = self.site.namespace().is_none();
                if owner == Owner::Nobody && protocol == Some(Protocol::Tcp) && is_shared {
                    return Some(Errno::CONNREFUSED);
                }
                (owner, address.to_string())
            }
            Address::Abstract(name) => {
                let name = format!("@{}", String::from_utf8_lossy(name).replace('\0', "@"));
                let owner = self.owner(tracee, |tables| unix_sockets(tables, name.as_ref()));
                (owner, printable(&name))
            }
            Address::File(file) => {
                let path = tracee.path_of(file).ok()?;
                (self.owner_of_file(&path, shadow), shown_path(&path))
            }
        };
        if owner != Owner::Another {
            return None;
        }
        self.refused.insert(name);
        Some(Errno::CONNREFUSED)
    }

    fn owner_of_port(&self, tracee: Tracee, port: u16, protocol: Option<Protocol>) -> Owner {
        let has_own_network = self.site.namespace().is_some();
        // Reading the kernel's tables takes milliseconds, and here they would only give us a name to report.
        let is_surely_ours = self.ports.contains(&port) || self.site.port == Some(port);
        match protocol {
            _ if has_own_network && is_surely_ours => Owner::Us,
            Some(protocol) => self.owner(tracee, |tables| sockets_at(tables, protocol, port)),
            None if has_own_network => Owner::Us,
            None => Owner::Another,
        }
    }

    /// `find` gives the sockets at an address, from the tables in a folder such as `/proc/self/net`.
    fn owner(&self, tracee: Tracee, find: impl Fn(&Path) -> Option<Vec<u64>>) -> Owner {
        let has_own_network = self.site.namespace().is_some();
        let is_any = |found: Option<Vec<u64>>| found.is_some_and(|it| !it.is_empty());
        if has_own_network && is_any(find(&tracee.proc("net"))) {
            return Owner::Us;
        }
        match find("/proc/self/net".as_ref()) {
            Some(found) if found.is_empty() => Owner::Nobody,
            Some(found) if found.iter().all(|it| self.sockets.contains(it)) => Owner::Us,
            None if has_own_network => Owner::Nobody,
            _ => Owner::Another,
        }
    }

    fn owner_of_file(&self, location: &Path, shadow: Option<&Shadow>) -> Owner {
        let is_stand_in = shadow.is_some_and(|it| it.apparent(location) != location);
        let is_copy = self.site.places.of(location) == Place::Data;
        if is_stand_in || is_copy || self.files.contains(location) {
            Owner::Us
        } else if is_socket(location) {
            Owner::Another
        } else {
            Owner::Nobody
        }
    }
}

fn is_socket(path: &Path) -> bool {
    let real = path.symlink_metadata();
    real.is_ok_and(|real| real.file_type().is_socket())
}

/// To connect to the unspecified address is to connect to this machine.
fn is_local(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback() || address.is_unspecified()
}

fn protocol_of(socket: &Path) -> Option<Protocol> {
    let mut name = [0; 32];
    rustix::fs::getxattr(socket, "system.sockprotoname", &mut name).ok()?;
    if name.starts_with(b"TCP") || name.starts_with(b"MPTCP") {
        Some(Protocol::Tcp)
    } else if name.starts_with(b"UDP\0") || name.starts_with(b"UDPv6") {
        Some(Protocol::Udp)
    } else {
        None
    }
}

/// The sockets that take what is sent to a port of this machine's loopback. `None` if that cannot be learnt.
fn sockets_at(tables: &Path, protocol: Protocol, port: u16) -> Option<Vec<u64>> {
    // Only the order of bytes is used.
    let host = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 1,
        page_size: 1,
        is_little_endian: cfg!(target_endian = "little"),
    };
    let is_there = |address: SocketAddr| address.port() == port && is_local(address.ip());
    let names = match protocol {
        Protocol::Tcp => ["tcp", "tcp6"],
        Protocol::Udp => ["udp", "udp6"],
    };
    let mut found = Vec::new();
    for name in names {
        let table = match fs::read(tables.join(name)) {
            // The kernel may have no IPv6.
            Err(_) if name.ends_with('6') => continue,
            table => table.ok()?,
        };
        if protocol == Protocol::Tcp {
            let entries = TcpNetEntries::from_buf_read(&*table, &host).ok()?.0;
            let listeners = entries.iter().filter(|it| it.state == TcpState::Listen);
            found.extend(
                listeners
                    .filter(|it| is_there(it.local_address))
                    .map(|it| it.inode),
            );
        } else {
            let entries = UdpNetEntries::from_buf_read(&*table, &host).ok()?.0;
            found.extend(
                entries
                    .iter()
                    .filter(|it| is_there(it.local_address))
                    .map(|it| it.inode),
            );
        }
    }
    Some(found)
}

/// Each Unix socket that has a name and is not connected, with its inode number.
fn named_unix_sockets(tables: &Path) -> Option<impl Iterator<Item = (PathBuf, u64)>> {
    // A connection that a server has accepted shows the server's name too.
    const CONNECTED: &str = "03";
    const DATAGRAM: &str = "0002";
    let table = fs::read(tables.join("unix")).ok()?;
    let table = String::from_utf8_lossy(&table).into_owned();
    // The crate's parser ends a name at its first space.
    let entry = |line: &str| {
        let (fields, name) = line.split_at(line.find(['@', '/'])?);
        let [_, _, _, _, kind, state, inode] = fields.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        (state != CONNECTED || kind == DATAGRAM).then_some((name.into(), inode.parse().ok()?))
    };
    Some(Vec::from_iter(table.lines().filter_map(entry)).into_iter())
}

fn unix_sockets(tables: &Path, name: &Path) -> Option<Vec<u64>> {
    let named = named_unix_sockets(tables)?.filter(|it| it.0.as_os_str() == name.as_os_str());
    Some(named.map(|(_, inode)| inode).collect())
}

/// The socket files at which this machine's servers listen.
pub fn socket_files() -> BTreeSet<PathBuf> {
    let named = named_unix_sockets("/proc/self/net".as_ref());
    let paths = named.into_iter().flatten().filter(|it| it.0.is_absolute());
    let paths = paths.filter_map(|(path, _)| path.canonicalize().ok());
    paths.filter(|path| is_socket(path)).collect()
}
