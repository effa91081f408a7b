//! Loopback ports for servers.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Another process can take a free port before our server binds it, so a server is tried on up to this many.
pub(crate) const PORT_TRIES: usize = 20;

/// These ports, and the Redis Cluster bus ports 10,000 above them, lie below the ephemeral range. So no outgoing
/// connection takes the port of a server that is being restarted.
const PORTS: Range<u16> = 12_000..22_000;

/// A loopback port that stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    let mut ports = PORTS.map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16);
    ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).expect("no loopback port is free")
}
