//! An agent's links to its children, and the port on which they call.
//!
//! A child whose connection has broken gets some time to call again. After that it is lost for good.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use super::handshake::{self, Call, HELLO, PROOF, Verdict};
use super::link::{self, Break, Link};
use super::{Contact, Way};
use crate::mpiexec::poller::{Poller, Source};
use crate::mpiexec::protocol::{Addressed, AgentId, Charter, Report, Signed};

/// Callers that have not yet proved themselves. One more pushes the oldest out; a real agent then calls again.
const MOST_CALLERS: usize = 256;
/// A host with more addresses than this is called at the first ones.
const MOST_ADDRESSES: usize = 64;

struct Caller {
    socket: TcpStream,
    heard: Vec<u8>,
    call: Option<(AgentId, Call)>,
}

pub struct Children {
    me: AgentId,
    charter: Charter,
    poller: Poller,
    listener: Option<(TcpListener, Contact)>,
    /// By their order of arrival.
    callers: BTreeMap<usize, Caller>,
    calls: usize,
    /// A lost child keeps its entry, with no link.
    links: HashMap<AgentId, Option<Link>>,
    unflushed: BTreeSet<AgentId>,
    /// Until when each child without a connection may call again, and why it has none.
    broken: HashMap<AgentId, (Instant, String)>,
    /// Where other agents take calls. Those that a scheduler starts all call the head first.
    pub contacts: HashMap<AgentId, Contact>,
    pub reports: Vec<(Way, Signed)>,
}

/// One socket for both IP versions, or for IPv4 on a host without IPv6.
fn bind(port: u16) -> std::io::Result<TcpListener> {
    let both = Socket::new(Domain::IPV6, Type::STREAM, None).and_then(|it| it.set_only_v6(false).map(|()| it));
    let (socket, any): (_, IpAddr) = match both {
        Ok(socket) => (socket, Ipv6Addr::UNSPECIFIED.into()),
        Err(_) => (Socket::new(Domain::IPV4, Type::STREAM, None)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    socket.set_reuse_address(port != 0)?;
    socket.bind(&SocketAddr::new(any, port).into())?;
    socket.listen(i32::MAX)?;
    socket.set_nonblocking(true).map(|()| socket.into())
}

impl Children {
    pub fn new(me: AgentId, charter: &Charter, poller: &Poller) -> Self {
        let (callers, links, unflushed, broken, contacts, reports) = Default::default();
        let (charter, poller) = (charter.clone(), poller.clone());
        Self { me, charter, poller, listener: None, callers, calls: 0, links, unflushed, broken, contacts, reports }
    }

    /// Opens the port, unless it is open.
    pub fn listen(&mut self) -> Result<Contact> {
        if let Some((_, contact)) = &self.listener {
            return Ok(contact.clone());
        }
        let (first, last) = self.charter.ports;
        let is_taken =
            |outcome: &std::io::Result<_>| outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
        let listener = (first..=last).map(bind).find(|outcome| !is_taken(outcome));
        let listener =
            listener.with_context(|| format!("ports {first} to {last} are all in use; widen --port-range"))?;
        let listener = listener.context("cannot listen for agents")?;
        let (own, interfaces) =
            (listener.local_addr()?, if_addrs::get_if_addrs().context("cannot list the interfaces")?);
        let usable = interfaces.iter().filter(|it| !it.is_link_local() || it.ip().is_ipv4()).map(|it| it.ip());
        let usable = usable.filter(|ip| ip.is_ipv4() || own.is_ipv6()).take(MOST_ADDRESSES);
        let contact = Contact::from_iter(usable.map(|ip| SocketAddr::new(ip, own.port())));
        self.poller.watch(&listener, Source::Listener, 0)?;
        Ok(self.listener.insert((listener, contact)).1.clone())
    }

    pub fn accept(&mut self) {
        for _ in 0..MOST_CALLERS / 4 {
            let accepted = self.listener.as_ref().map(|(listener, _)| listener.accept());
            let is_starved = matches!(&accepted, Some(Err(error)) if error.raw_os_error() == Some(libc::EMFILE));
            if is_starved || self.callers.len() >= MOST_CALLERS {
                self.callers.pop_first().into_iter().for_each(|(_, caller)| self.poller.unwatch(caller.socket));
            }
            let Some(Ok((socket, _))) = accepted else { return };
            self.calls += 1;
            let prepared = socket.set_nonblocking(true).and(link::tune(&socket, self.charter.host_timeout));
            if prepared.is_ok() && self.poller.watch(&socket, Source::Caller, self.calls).is_ok() {
                self.callers.insert(self.calls, Caller { socket, heard: Vec::new(), call: None });
            }
        }
    }

    pub fn hear_caller(&mut self, key: usize) {
        let Some(mut caller) = self.callers.remove(&key) else { return };
        let proved = caller.hear(&self.charter);
        if proved == Ok(None) {
            self.callers.insert(key, caller);
            return;
        }
        self.poller.unwatch(&caller.socket);
        if let Ok(Some(agent)) = proved {
            self.admit(agent, caller.socket);
        }
    }

    fn admit(&mut self, agent: AgentId, mut socket: TcpStream) {
        let verdict = match self.charter.tree.parent(agent) {
            Some(parent) if parent != self.me => {
                self.contacts.get(&parent).cloned().map_or(Verdict::Later, Verdict::Elsewhere)
            }
            Some(_) if self.links.get(&agent).is_none_or(Option::is_some) => Verdict::Welcome,
            _ => Verdict::Dismissed,
        };
        let bytes = postcard::to_allocvec(&verdict).expect("a verdict can be encoded");
        let said = socket.write_all(&[&(bytes.len() as u16).to_le_bytes(), &bytes[..]].concat());
        if said.is_ok()
            && let Verdict::Welcome = verdict
            && let Some(link) = self.links.entry(agent).or_insert_with(|| Some(Link::new(&self.poller)))
        {
            self.broken.remove(&agent);
            if let Err(error) = link.attach(socket, Source::Child, agent.0 as usize) {
                self.lose(agent, format!("{error:#}"));
            }
        }
    }

    pub fn read(&mut self, child: AgentId) {
        let Some(Some(link)) = self.links.get_mut(&child) else { return };
        let mut messages = Vec::<Signed>::new();
        let outcome = link.read(&mut messages);
        let is_of_subtree = |it: &Signed| self.charter.tree.way(self.me, it.from) == Some(Way::Child(child));
        let outcome = if messages.iter().all(is_of_subtree) { outcome } else { Err(Break::Garbage) };
        self.reports.extend(messages.into_iter().filter(is_of_subtree).map(|message| (Way::Child(child), message)));
        self.unflushed.insert(child);
        outcome.unwrap_or_else(|cause| self.note_break(child, cause));
    }

    fn note_break(&mut self, child: AgentId, cause: Break) {
        match cause {
            Break::Closed => self.lose(child, "its agent has ended".into()),
            Break::Garbage => self.lose(child, "its agent has sent a malformed message".into()),
            Break::Path(error) => {
                let cause = format!("its agent has not called again after \"{error}\"; --host-timeout gives more time");
                self.broken.insert(child, (Instant::now() + self.charter.host_timeout * 3 / 4, cause));
            }
        }
    }

    fn lose(&mut self, child: AgentId, cause: String) {
        self.broken.remove(&child);
        self.links.insert(child, None).flatten().into_iter().for_each(|mut link| link.detach());
        self.reports.push((Way::Here, Signed { from: self.me, report: Report::Lost(child, cause) }));
    }

    /// `None` is all children.
    pub fn send(&mut self, to: Option<AgentId>, message: &Addressed) {
        for child in to.map_or_else(|| self.links.keys().copied().collect(), |child| vec![child]) {
            if let Some(Some(link)) = self.links.get_mut(&child) {
                link.stream.send(message);
                self.unflushed.insert(child);
            }
        }
    }

    pub fn flush(&mut self) {
        while let Some(child) = self.unflushed.pop_first() {
            if let Some(Err(cause)) = self.links.get_mut(&child).and_then(Option::as_mut).map(Link::flush) {
                self.note_break(child, cause);
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.broken.values().map(|(due, _)| *due).min()
    }

    pub fn expire(&mut self, now: Instant) {
        for (child, (_, cause)) in self.broken.extract_if(|_, (due, _)| *due <= now).collect::<Vec<_>>() {
            self.lose(child, cause);
        }
    }

    /// Ends all links, which tells the children to end. The port goes first, so that none can call again.
    pub fn close(&mut self) {
        self.listener.take().into_iter().for_each(|(listener, _)| self.poller.unwatch(listener));
        std::mem::take(&mut self.callers).into_values().for_each(|caller| self.poller.unwatch(caller.socket));
        self.links.drain().filter_map(|(_, link)| link).for_each(|mut link| link.detach());
        self.broken.clear();
    }
}

#[derive(PartialEq, Eq)]
struct Stranger;

impl Caller {
    /// Goes on with the handshake, and at its end says who has called.
    fn hear(&mut self, charter: &Charter) -> Result<Option<AgentId>, Stranger> {
        let wanted = if self.call.is_some() { PROOF } else { HELLO } - self.heard.len();
        match (&self.socket).take(wanted as u64).read_to_end(&mut self.heard) {
            Ok(len) if len == wanted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            _ => return Err(Stranger),
        }
        let heard = std::mem::take(&mut self.heard);
        if let Some((agent, call)) = &self.call {
            return heard.first_chunk().filter(|proof| call.admits(proof)).map(|_| Some(*agent)).ok_or(Stranger);
        }
        let hello = heard.first_chunk().ok_or(Stranger)?;
        let (agent, called) = handshake::caller(hello).zip(self.socket.local_addr().ok()).ok_or(Stranger)?;
        let (call, challenge) = Call::answer(charter.token, hello, called);
        self.call = Some((agent, call));
        self.socket.write_all(&challenge).map(|()| None).map_err(|_| Stranger)
    }
}
