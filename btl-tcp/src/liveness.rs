//! Telling a dead path from a peer that does not read. A peer's kernel answers even while its process is stopped.
//!
//! Keepalive tests a connection that has nothing to send. One that has cannot be judged by its own timers, which back
//! off for minutes behind a full window, and neither can a call, which a full accept queue drops in silence. So while
//! either waits, a *sentinel* knocks on a closed port of the peer, whose kernel refuses at once however busy the peer
//! is. Only where a firewall swallows the knocks does the sentinel call the peer's own port too.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::connection::Link;
use crate::rail::Rail;
use crate::sockets;
use crate::wire::Address;

/// How often the connections are looked at.
pub const PERIOD: Duration = Duration::from_millis(500);
/// The silence after which a sentinel is called for.
pub const SUSPICION: Duration = Duration::from_secs(1);
pub const VERDICT: &str = "nothing comes back; check the cables and switches, or raise btl_tcp_rail_timeout";

pub struct Sentinel {
    knock: Option<Socket>,
    /// A connection to the peer's own port, which carries nothing.
    call: Option<Socket>,
    since: Instant,
    /// When the path was last known to work.
    proven: Option<Instant>,
}

/// Begins a call from one interface. With a `limit` it fails once the path has been dead for nearly that long.
pub fn call(own: IpAddr, target: SocketAddr, limit: Option<Duration>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
    if !own.is_loopback() {
        sockets::defer_port(&socket)?;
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

/// Looks at one of a sentinel's sockets, and makes it anew if it has ended. Says whether the path has shown life.
fn probe(slot: &mut Option<Socket>, own: IpAddr, target: SocketAddr, limit: Option<Duration>) -> bool {
    let heard = slot.as_ref().map(|socket| (socket.peek(&mut [std::mem::MaybeUninit::uninit()]), socket));
    let is_alive = match heard.map(|(heard, socket)| (heard.map_err(|error| error.kind()), socket.peer_addr().is_ok()))
    {
        // Keepalive watches an open connection.
        Some((Err(ErrorKind::WouldBlock), is_open)) => return is_open,
        // Even a refusal has come over the path.
        Some((Ok(_) | Err(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset), _)) => true,
        _ => false,
    };
    let fresh = call(own, target, limit);
    // A lack of descriptors or ports tells nothing of the path.
    let is_excused = fresh.as_ref().is_err_and(|error| {
        let has_own_address = || std::net::UdpSocket::bind((own, 0)).is_ok();
        match error.kind() {
            ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable => false,
            ErrorKind::AddrNotAvailable => has_own_address(),
            _ => true,
        }
    });
    *slot = fresh.ok();
    is_alive || is_excused
}

impl Sentinel {
    fn new(now: Instant) -> Self {
        Self { knock: None, call: None, since: now, proven: None }
    }

    /// For how long nothing has come over the path.
    pub fn silence(&self) -> Duration {
        self.proven.unwrap_or(self.since).elapsed()
    }

    /// For how long the peer has been waited for, if its host has answered a moment ago.
    pub fn vouches(&self) -> Option<Duration> {
        self.proven.filter(|proven| proven.elapsed() < 2 * SUSPICION).map(|_| self.since.elapsed())
    }

    /// Says whether the kernel has given up on the path.
    fn look(&mut self, own: IpAddr, peer: Address, limit: Option<Duration>, may_call: bool) -> bool {
        let timed_out =
            |socket: &Socket| matches!(socket.take_error(), Ok(Some(it)) if it.kind() == ErrorKind::TimedOut);
        let is_open = |socket: &Socket| socket.peer_addr().is_ok();
        if self.proven.is_some() && self.call.as_ref().is_some_and(|call| !is_open(call) && timed_out(call)) {
            return true;
        }
        // If somebody listens there after all, that proves as much, but only for now.
        let has_connected = self.knock.take_if(|knock| is_open(knock)).is_some();
        let mut is_alive =
            has_connected | probe(&mut self.knock, own, SocketAddr::new(peer.socket.ip(), peer.knock), limit);
        if is_alive {
            self.call = None;
        } else if may_call && (self.call.is_some() || self.proven.is_none() && self.since.elapsed() > PERIOD / 2) {
            is_alive = probe(&mut self.call, own, peer.socket, limit);
        }
        self.proven = is_alive.then(Instant::now).or(self.proven);
        false
    }
}

impl Rail {
    /// Fails the connections whose path is dead. A peer whose address is unknown has called us, and judges for both.
    pub fn test_paths(&mut self) {
        let (limit, own, now, mut dead) = (self.silence_limit, self.own.socket.ip(), Instant::now(), Vec::new());
        for (index, peer) in &mut self.peers {
            let is_silent = |socket: &Socket| limit.is_some() && sockets::waits_in_silence(socket, SUSPICION);
            let (is_suspect, is_connected) = match &peer.link {
                Link::Open(socket) => (is_silent(socket), true),
                Link::Calling(greeter) => (is_silent(&greeter.socket), true),
                Link::Dialing(greeter) => (peer.sentinel.is_some() || now - greeter.since > PERIOD / 2, false),
                Link::Redial => (peer.sentinel.is_some(), false),
                Link::Idle | Link::Down => (false, false),
            };
            let Some(address) = peer.address.filter(|_| is_suspect) else {
                peer.sentinel = None;
                continue;
            };
            let sentinel = peer.sentinel.get_or_insert_with(|| Sentinel::new(now));
            // A rank that has been computing has not yet had the chance to try the peer's own port.
            if is_connected && now - self.paths_tested > 2 * SUSPICION && sentinel.call.is_none() {
                sentinel.since = now;
            }
            let has_timed_out = sentinel.look(own, address, limit, is_connected);
            let is_overdue = limit.is_some_and(|limit| sentinel.silence() + SUSPICION + 2 * PERIOD > limit);
            dead.extend((is_connected && (has_timed_out || is_overdue)).then_some(index));
        }
        self.paths_tested = now;
        dead.into_iter().for_each(|index| self.fail(index, &VERDICT));
    }
}
