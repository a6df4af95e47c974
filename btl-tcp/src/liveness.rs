//! Telling a dead path from a peer that does not read. A peer's kernel answers even while its process is stopped.
//!
//! Keepalive tests a connection that has nothing to send. One that has cannot be judged by its own timers, which back
//! off for minutes behind a full window. So while its bytes wait in silence, a second connection, the *sentinel*, which
//! carries nothing, is made to the peer's port and judged in its place.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::connection::Link;
use crate::rail::Rail;

/// How often the connections are looked at.
pub const PERIOD: Duration = Duration::from_millis(500);
/// The silence after which a sentinel is called for.
const SUSPICION: Duration = Duration::from_secs(1);
pub const VERDICT: &str = "nothing comes back; check the cables and switches, or raise btl_tcp_rail_timeout";

pub struct Sentinel {
    socket: Option<Socket>,
    /// When the path was last known to work, or came under suspicion.
    trusted: Instant,
}

/// Begins a call from one interface. With a `limit` it fails once the path has been dead for nearly that long.
pub fn call(own: IpAddr, target: SocketAddr, limit: Option<Duration>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
    if !own.is_loopback() {
        socket.bind(&SocketAddr::new(own, 0).into())?;
    }
    keep_alive(&socket, limit)?;
    match socket.connect(&target.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

pub fn keep_alive(socket: &Socket, limit: Option<Duration>) -> io::Result<()> {
    let Some(seconds) = limit.map(|limit| limit.as_secs()) else { return Ok(()) };
    // The kernel sends at most 127 probes.
    let (idle, interval) = (seconds / 3, seconds.div_ceil(100));
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(idle)).with_interval(Duration::from_secs(interval));
    socket.set_tcp_keepalive(&probes.with_retries(((seconds - 1 - idle) / interval) as u32))
}

/// Whether bytes have been waiting for some time with no word from the peer's kernel.
fn waits_in_silence(socket: &Socket) -> bool {
    // SAFETY: all zeros is a valid `tcp_info`, and each call writes only within what it is given.
    unsafe {
        let (mut info, mut len): (libc::tcp_info, _) = (std::mem::zeroed(), size_of::<libc::tcp_info>() as u32);
        let (descriptor, mut queued) = (socket.as_raw_fd(), 0 as libc::c_int);
        libc::getsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len) == 0
            && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= SUSPICION
            && libc::ioctl(descriptor, libc::TIOCOUTQ, &mut queued) == 0
            && queued > 0
    }
}

impl Sentinel {
    /// Looks at the sentinel, and makes a new one if it has ended. Says whether the path is dead.
    fn finds_dead(&mut self, own: IpAddr, target: SocketAddr, limit: Duration) -> bool {
        let now = Instant::now();
        let heard = self.socket.as_ref().map(|socket| (socket.peek(&mut [std::mem::MaybeUninit::uninit()]), socket));
        match heard.map(|(heard, socket)| (heard.map_err(|error| error.kind()), socket.peer_addr().is_ok())) {
            Some((Err(ErrorKind::TimedOut), _)) => return true,
            Some((Err(ErrorKind::WouldBlock), true)) => self.trusted = now,
            Some((Err(ErrorKind::WouldBlock), false)) => {}
            // Even a refusal has come over the path.
            Some((Ok(_) | Err(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset), _)) => {
                (self.socket, self.trusted) = (None, now);
            }
            _ => self.socket = None,
        }
        if self.socket.is_none() {
            match call(own, target, Some(limit)) {
                Ok(socket) => self.socket = Some(socket),
                Err(error) if matches!(error.kind(), ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable) => {}
                Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {}
                // A lack of descriptors, say, tells nothing of the path.
                Err(_) => self.trusted = now,
            }
        }
        now - self.trusted + SUSPICION + 2 * PERIOD > limit
    }
}

impl Rail {
    /// Fails the connections whose path is dead. A peer whose address is unknown has called us, and judges for both.
    pub fn test_paths(&mut self) {
        let (Some(limit), own) = (self.silence_limit, self.own.socket.ip()) else { return };
        let mut dead = Vec::new();
        for (index, peer) in &mut self.peers {
            let socket = match &peer.link {
                Link::Open(socket) => Some(&**socket),
                Link::Calling(greeter) => Some(&greeter.socket),
                _ => None,
            };
            let Some(address) = peer.address.filter(|_| socket.is_some_and(waits_in_silence)) else {
                peer.sentinel = None;
                continue;
            };
            let sentinel = peer.sentinel.get_or_insert_with(|| Sentinel { socket: None, trusted: Instant::now() });
            dead.extend(sentinel.finds_dead(own, address.socket, limit).then_some(index));
        }
        dead.into_iter().for_each(|index| self.fail(index, &VERDICT));
    }
}
