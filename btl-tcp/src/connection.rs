//! Making and ending connections.
//!
//! No frame is written before the call is welcomed, so a call can be dropped without loss. When two calls cross, that
//! of the lower process stands. Waiting for the welcome has no limit, since the peer may be computing. Nor has waiting
//! for its accept queue to have room, as long as its host answers the sentinel.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use railmpi_btl_api::{Endpoint, Error, Event};
use rustix::event::epoll::{self, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::time::{Itimerspec, TimerfdTimerFlags, timerfd_settime};
use socket2::Socket;

use crate::liveness;
use crate::outbox::Outbox;
use crate::rail::{Rail, event_data, source};
use crate::wire::{Greeting, Word};

/// Callers that have not yet identified themselves. One more pushes the oldest out; a real peer then calls again.
const MAX_CALLERS: usize = 64;
const MAX_REDIALS: u32 = 20;
/// A call that a full accept queue has dropped is made anew after this, where the kernel would wait ever longer.
const CALL_AGAIN: Duration = Duration::from_secs(2);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// How long a dropped rail waits for its peers to close too.
const FAREWELL: Duration = Duration::from_millis(100);

pub enum Link {
    /// Nothing has been sent yet.
    Idle,
    /// The peer's host has not answered yet.
    Dialing(Greeter),
    /// Our greeting has left.
    Calling(Greeter),
    /// We call again at the next tick, unless the peer's own call comes first.
    Redial,
    Open(Arc<Socket>),
    Down,
}

/// A socket on which a greeting is awaited.
pub struct Greeter {
    pub socket: Socket,
    pub since: Instant,
    bytes: [u8; Greeting::LEN],
    len: usize,
}

enum Heard {
    Nothing,
    HungUp,
    /// The path is dead.
    TimedOut,
    Whole(Result<Greeting, &'static str>),
}

impl Greeter {
    fn new(socket: Socket) -> Self {
        Self { socket, since: Instant::now(), bytes: [0; Greeting::LEN], len: 0 }
    }

    fn hear(&mut self) -> Heard {
        match recv(&self.socket, &mut self.bytes[self.len..], RecvFlags::empty()) {
            Ok((count @ 1.., _)) => self.len += count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH) => return Heard::TimedOut,
            _ => return Heard::HungUp,
        }
        if self.len == Greeting::LEN { Heard::Whole(Greeting::parse(&self.bytes)) } else { Heard::Nothing }
    }

    /// A new socket has room for a whole greeting.
    fn say(&self, greeting: Greeting) -> Result<usize, Errno> {
        send(&self.socket, &greeting.encode(), SendFlags::NOSIGNAL)
    }
}

/// A connection that is read to its end, since closing with unread data resets it and loses what was sent.
pub struct Closing {
    socket: Arc<Socket>,
    outbox: Arc<Mutex<Outbox>>,
    since: Instant,
}

impl Closing {
    /// Whether both sides have finished.
    fn advance(&self) -> bool {
        let mut outbox = self.outbox.lock();
        outbox.write(&[]);
        if outbox.waiting() == 0 && outbox.socket.take().is_some() {
            _ = self.socket.shutdown(Shutdown::Write);
        }
        let mut discarded = [0; 16 << 10];
        let mut reads =
            (0..256).map(|_| recv(&self.socket, &mut discarded, RecvFlags::empty()).map(|(count, _)| count));
        reads.find(|read| !matches!(read, Ok(1..))).is_some_and(|last| last != Err(Errno::AGAIN))
    }
}

impl Rail {
    fn set_ticking(&mut self, ticking: bool) {
        if std::mem::replace(&mut self.ticking, ticking) != ticking {
            let slow = self.silence_limit.and_then(|_| liveness::PERIOD.try_into().ok());
            let period = if ticking { TICK } else { slow.unwrap_or_default() };
            _ = timerfd_settime(
                &self.clock,
                TimerfdTimerFlags::empty(),
                &Itimerspec { it_interval: period, it_value: period },
            );
        }
    }

    /// Takes a peer's socket out of the epoll set, where a forked child's copy would otherwise keep it.
    fn unlink(&mut self, index: usize, next: Link) -> Link {
        let peer = &mut self.peers[index];
        peer.watched = EventFlags::empty();
        match &peer.link {
            Link::Dialing(greeter) | Link::Calling(greeter) => _ = epoll::delete(&self.epoll, &greeter.socket),
            Link::Open(socket) => _ = epoll::delete(&self.epoll, socket),
            _ => {}
        }
        std::mem::replace(&mut peer.link, next)
    }

    fn relink(&mut self, index: usize, next: Link) {
        self.unlink(index, next);
        self.rewatch(index);
    }

    pub fn dial(&mut self, index: usize) {
        let target = self.peers[index].address.expect("a peer that has not called has an address").socket;
        match liveness::call(self.own.socket.ip(), target, self.silence_limit) {
            Ok(socket) => {
                self.relink(index, Link::Dialing(Greeter::new(socket)));
                self.set_ticking(true);
                self.continue_call(index);
            }
            // A descriptor may soon be free, or the peer's own call may come.
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) && self.peers[index].redials < MAX_REDIALS => {
                self.redial(index)
            }
            Err(error) => self.unreachable(index, error),
        }
    }

    fn unreachable(&mut self, index: usize, error: io::Error) {
        let advice = match error.kind() {
            ErrorKind::AddrNotAvailable | ErrorKind::AddrInUse => {
                "this host has no port left, or has lost its address; widen net.ipv4.ip_local_port_range"
            }
            _ => "if it is still running, check the firewall, or choose an interface with --mca btl_tcp_if_include",
        };
        self.fail(index, &format_args!("{}; {advice}", Error::os("connect", error)));
    }

    pub fn continue_call(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let token = peer.address.map_or(0, |address| address.token);
        match &mut peer.link {
            Link::Dialing(greeter) => match greeter.say(Greeting { word: Word::Call, token, from: self.me }) {
                Ok(_) => {
                    if let Link::Dialing(greeter) = self.unlink(index, Link::Idle) {
                        self.relink(index, Link::Calling(greeter));
                    }
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    let waited = greeter.since.elapsed();
                    self.keep_dialing(index, waited);
                }
                // The kernel gives up only while this rank computes, and then the sentinel has yet to judge.
                Err(Errno::PIPE | Errno::CONNRESET | Errno::TIMEDOUT) => self.redial(index),
                Err(error) => self.unreachable(index, error.into()),
            },
            Link::Calling(greeter) => match greeter.hear() {
                Heard::Nothing => {}
                Heard::HungUp => {
                    // A kernel that has had no room for the call resets it after a minute or so.
                    peer.redials *= u32::from(greeter.since.elapsed() < self.patience);
                    self.redial(index);
                }
                Heard::TimedOut => self.fail(index, &liveness::VERDICT),
                Heard::Whole(Ok(Greeting { word: Word::Welcome, from, .. })) if from == peer.process => {
                    if let Link::Calling(greeter) = self.unlink(index, Link::Idle) {
                        self.establish(index, greeter.socket);
                    }
                }
                Heard::Whole(Ok(Greeting { word: Word::Crossed, .. })) => {
                    peer.redials = 0;
                    self.redial(index);
                }
                Heard::Whole(Ok(Greeting { word: Word::Starved, .. })) => self
                    .fail(index, &"it has too many open files to take the call; raise the hard limit with `ulimit -n`"),
                Heard::Whole(Ok(_)) => self.fail(index, &"another process answers there, and refuses the token"),
                Heard::Whole(Err(fault)) => self.fail(index, &fault),
            },
            _ => {}
        }
    }

    /// Decides about a call that has had no answer for so long.
    fn keep_dialing(&mut self, index: usize, waited: Duration) {
        let peer = &self.peers[index];
        let Some(sentinel) = &peer.sentinel else { return };
        if sentinel.silence() + liveness::PERIOD > self.patience.max(liveness::SUSPICION + liveness::PERIOD) {
            return self.unreachable(index, Errno::TIMEDOUT.into());
        }
        let Some(in_all) = sentinel.vouches().filter(|_| waited > CALL_AGAIN) else { return };
        if let Some(warn) = self.warn.take_if(|_| in_all > 12 * self.patience) {
            let (who, seconds) = (peer.process, in_all.as_secs());
            warn(&format!(
                "{who} has taken no call for {seconds} s, though its host answers; it is busy, or a firewall blocks it"
            ));
        }
        self.relink(index, Link::Redial);
    }

    fn redial(&mut self, index: usize) {
        self.peers[index].redials += 1;
        if self.peers[index].redials > MAX_REDIALS {
            return self.fail(index, &"it hangs up on every call");
        }
        self.relink(index, Link::Redial);
        self.set_ticking(true);
    }

    fn establish(&mut self, index: usize, socket: Socket) {
        _ = socket.set_tcp_nodelay(true);
        if socket.local_addr().ok().and_then(|own| own.as_socket()).is_some_and(|own| own.ip().is_loopback()) {
            // No network lies between, so a congestion control that paces, such as BBR, would only hold bytes back.
            _ = socket.set_tcp_congestion(b"reno");
        }
        _ = liveness::keep_alive(&socket, self.silence_limit);
        let socket = Arc::new(socket);
        self.peers[index].outbox.lock().socket = Some(Arc::clone(&socket));
        self.relink(index, Link::Open(socket));
        self.push(index);
    }

    pub fn accept(&mut self) {
        for _ in 0..MAX_CALLERS {
            let socket = match self.listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, _)) => socket,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => break,
                // The spare descriptor lets one more caller in, if only to be told.
                Err(_) if self.spare_descriptor.take().is_some() => continue,
                Err(_) if self.callers.iter().any(|(_, caller)| caller.since.elapsed() > liveness::SUSPICION) => {
                    self.evict_oldest_caller();
                    continue;
                }
                Err(error) => {
                    if let Some(warn) = self.warn.take_if(|_| self.callers.is_empty()) {
                        warn(&Error::os(format_args!("accept a connection on {}", self.caps.port), error).to_string());
                    }
                    break;
                }
            };
            if self.callers.len() >= MAX_CALLERS {
                self.evict_oldest_caller();
            }
            let data = event_data(source::CALLER, self.callers.vacant_key());
            if epoll::add(&self.epoll, &socket, data, EventFlags::IN).is_ok() {
                let key = self.callers.insert(Greeter::new(socket));
                self.hear_caller(key);
                self.set_ticking(true);
            }
        }
        self.has_spare_descriptor();
    }

    fn has_spare_descriptor(&mut self) -> bool {
        self.spare_descriptor = self.spare_descriptor.take().or_else(|| self.clock.try_clone().ok());
        self.spare_descriptor.is_some()
    }

    fn evict_oldest_caller(&mut self) {
        let oldest = self.callers.iter().min_by_key(|(_, caller)| caller.since).map(|(key, _)| key);
        oldest.into_iter().for_each(|key| drop(self.take_caller(key)));
    }

    fn take_caller(&mut self, key: usize) -> Greeter {
        let caller = self.callers.remove(key);
        _ = epoll::delete(&self.epoll, &caller.socket);
        caller
    }

    pub fn hear_caller(&mut self, key: usize) {
        let greeting = match self.callers.get_mut(key).map(Greeter::hear) {
            None | Some(Heard::Nothing) => return,
            Some(Heard::HungUp | Heard::TimedOut) => return drop(self.take_caller(key)),
            Some(Heard::Whole(greeting)) => greeting.ok(),
        };
        let (caller, me) = (self.take_caller(key), self.me);
        let Some(Greeting { from, .. }) = greeting.filter(|it| it.word == Word::Call && it.token == self.own.token)
        else {
            let nobody = railmpi_btl_api::Process { job: 0, rank: 0 };
            _ = caller.say(Greeting { word: Word::Refused, token: 0, from: nobody });
            return;
        };
        let known = self.endpoints.get(&from).copied();
        let welcome = known.is_none_or(|index| match self.peers[index].link {
            Link::Idle | Link::Redial => true,
            Link::Dialing(_) | Link::Calling(_) => from < me,
            Link::Open(_) | Link::Down => false,
        });
        // Another caller that is being heard may be a stranger, whose descriptor will then be free again.
        let has_room = self.has_spare_descriptor() || !self.callers.is_empty();
        let word = match (welcome, has_room) {
            (false, _) => Word::Crossed,
            (true, true) => Word::Welcome,
            (true, false) => Word::Starved,
        };
        if caller.say(Greeting { word, token: 0, from: me }).is_ok() && word == Word::Welcome {
            let index = known.unwrap_or_else(|| {
                let index = self.add_peer(from, None);
                self.events.push_back((index, Event::Accepted(Endpoint(index as u32), from)));
                index
            });
            self.establish(index, caller.socket);
        }
    }

    pub fn tick(&mut self) {
        _ = rustix::io::read(&self.clock, &mut [0; 8]);
        let patience = self.patience;
        self.closing.retain(|closing| !closing.advance() && closing.since.elapsed() < patience);
        let late = self.callers.iter().filter(|(_, caller)| caller.since.elapsed() > patience);
        for key in late.map(|(key, _)| key).collect::<Vec<_>>() {
            self.hear_caller(key);
            if self.callers.contains(key) {
                self.take_caller(key);
            }
        }
        if self.paths_tested.elapsed() > liveness::PERIOD / 2 {
            self.test_paths();
        }
        let mut busy = !self.closing.is_empty() || !self.callers.is_empty();
        for index in 0..self.peers.capacity() {
            match self.peers.get(index).map(|peer| &peer.link) {
                Some(Link::Dialing(_)) => self.continue_call(index),
                Some(Link::Redial) => self.dial(index),
                _ => continue,
            }
            busy = true;
        }
        self.set_ticking(busy);
    }

    /// Ends a peer's connection in good order. Nothing more is taken from it, or from registered memory for it.
    pub fn hang_up(&mut self, index: usize) {
        let link = self.unlink(index, Link::Down);
        self.set_stalled(index, false);
        self.inbox.forget(index);
        let outbox = std::mem::take(&mut self.peers[index].outbox);
        outbox.lock().drop_payload();
        if let Link::Open(socket) = link {
            let closing = Closing { socket, outbox, since: Instant::now() };
            if closing.advance() {
                closing.outbox.lock().socket = None;
            } else {
                self.closing.push(closing);
                self.set_ticking(true);
            }
        }
    }

    #[cold]
    pub fn fail(&mut self, index: usize, cause: &dyn Display) {
        let peer = &self.peers[index];
        let place = peer.address.map(|address| format!(" at {}", address.socket)).unwrap_or_default();
        let route = format!("tcp from {} ({}) to {}{place}", self.caps.port, self.caps.details, peer.process);
        self.events.push_back((index, Event::Down(Endpoint(index as u32), Error::new(format!("{route}: {cause}")))));
        self.hang_up(index);
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        for index in self.endpoints.values().copied().collect::<Vec<_>>() {
            self.hang_up(index);
        }
        let start = Instant::now();
        let limit = |closing: &Closing| if closing.outbox.lock().waiting() > 0 { 10 * FAREWELL } else { FAREWELL };
        while !self.closing.is_empty() {
            let mut sockets: Vec<_> =
                self.closing.iter().map(|closing| PollFd::new(&closing.socket, PollFlags::IN)).collect();
            _ = poll(&mut sockets, Some(&TICK));
            self.closing.retain(|closing| !closing.advance() && start.elapsed() < limit(closing));
        }
    }
}
