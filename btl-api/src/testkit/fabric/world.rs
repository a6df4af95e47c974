//! The state that all rails of a fabric share, and how it advances.
//!
//! A connection is two neighbours in `ends`, so the far end of `end` is `end ^ 1`. Memory is named by exposed
//! addresses, and is checked against a live registration at the moment that it is touched.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::Config;
use crate::{Access, Atomic, Endpoint, Error, Event, Features, Header, Process, Token};

/// A queue whose oldest item may have to wait for some polls.
pub(super) struct Delayed<T>(VecDeque<(u32, T)>);

impl<T> Default for Delayed<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Delayed<T> {
    pub fn push(&mut self, polls: u32, item: T) {
        self.0.push_back((polls, item));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn tick(&mut self) -> Option<T> {
        let (polls, _) = self.0.front_mut()?;
        if *polls > 0 {
            *polls -= 1;
            return None;
        }
        self.0.pop_front().map(|(_, item)| item)
    }
}

/// Bytes within a registration.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub key: u64,
    pub address: u64,
    pub len: usize,
}

pub(super) enum Action {
    Put(Option<Header>),
    /// A put whose source has been read.
    Land(Vec<u8>, Option<Header>),
    Get,
    Atomic(Atomic),
}

pub(super) struct Operation {
    pub action: Action,
    pub local: Span,
    pub remote: Span,
    pub token: Token,
}

#[derive(Default)]
pub(super) struct End {
    pub port: usize,
    pub endpoint: Option<Endpoint>,
    pub closed: bool,
    reported_down: bool,
    pub inbox: Delayed<(Header, Vec<u8>)>,
    pub held: Delayed<(Header, Vec<u8>)>,
    /// This end's operations that have not left yet.
    pub posted: Delayed<Operation>,
    /// This end's operations on their way to the target.
    pub travelling: Delayed<Operation>,
    completed: VecDeque<Token>,
}

impl End {
    pub fn in_flight(&self) -> usize {
        self.inbox.len() + self.held.len() + self.posted.len() + self.travelling.len() + self.completed.len()
    }

    fn stop_sending(&mut self) {
        (self.held, self.posted, self.travelling) = Default::default();
    }
}

pub(super) struct Port {
    pub process: Process,
    pub subnet: usize,
    pub token: u64,
    pub dropped: bool,
    /// The ends that are not closed.
    pub ends: Vec<usize>,
    /// The end of each endpoint.
    pub endpoints: Vec<Option<usize>>,
    pub regions: BTreeMap<u64, (Range<u64>, Access)>,
    pub frames_sent: usize,
}

pub(super) enum Arrival {
    Frame(Endpoint, Header, Vec<u8>),
    Other(Event<'static>),
}

pub(super) struct World {
    pub seed: u64,
    pub config: Config,
    pub rng: fastrand::Rng,
    pub ports: Vec<Port>,
    pub ends: Vec<End>,
    killed: BTreeSet<usize>,
    halted: BTreeSet<Process>,
}

impl World {
    pub fn new(seed: u64, config: Config) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            seed,
            config,
            rng,
            ports: Vec::new(),
            ends: Vec::new(),
            killed: BTreeSet::new(),
            halted: BTreeSet::new(),
        }
    }

    pub fn chance(&mut self, of: fn(&Config) -> f64) -> bool {
        self.rng.f64() < of(&self.config)
    }

    pub fn delay(&mut self) -> u32 {
        if self.chance(|config| config.delay_chance) { self.rng.u32(0..=self.config.max_delay) } else { 0 }
    }

    pub fn kill(&mut self, subnet: usize) {
        self.killed.insert(subnet);
        for end in self.ends.iter_mut().filter(|end| self.ports[end.port].subnet == subnet) {
            end.stop_sending();
            end.inbox = Delayed::default();
            end.completed.clear();
        }
    }

    pub fn halt(&mut self, process: Process) {
        self.halted.insert(process);
        for end in 0..self.ends.len() {
            if self.ports[self.ends[end].port].process == process {
                [end, end ^ 1].into_iter().for_each(|end| self.ends[end].stop_sending());
                let kept = self.rng.usize(0..=self.ends[end ^ 1].inbox.len());
                self.ends[end ^ 1].inbox.0.truncate(kept);
                (self.ends[end].inbox, self.ends[end].completed) = Default::default();
            }
        }
    }

    pub fn is_down(&self, end: usize) -> bool {
        let is_halted = |end: usize| self.halted.contains(&self.ports[self.ends[end].port].process);
        self.ends[end ^ 1].closed
            || is_halted(end)
            || is_halted(end ^ 1)
            || self.killed.contains(&self.ports[self.ends[end].port].subnet)
    }

    pub fn end_of(&self, port: usize, endpoint: Endpoint) -> usize {
        let end = self.ports[port].endpoints.get(endpoint.0 as usize).copied().flatten();
        end.unwrap_or_else(|| panic!("seed {}: {endpoint:?} is not open", self.seed))
    }

    /// The oldest open end from `port` to `far`. A younger one waits until that is closed.
    fn oldest_end(&self, port: usize, far: usize) -> Option<usize> {
        self.ports[port].ends.iter().copied().find(|end| self.ends[end ^ 1].port == far)
    }

    pub fn connect(&mut self, port: usize, far: usize) -> Endpoint {
        self.sweep(port);
        let end = self.oldest_end(port, far).unwrap_or_else(|| {
            for port in [port, far] {
                let closed = self.ports[port].dropped;
                self.ports[port].ends.extend((!closed).then_some(self.ends.len()));
                self.ends.push(End { port, closed, ..End::default() });
            }
            self.ends.len() - 2
        });
        self.ends[end].endpoint.unwrap_or_else(|| self.name(end))
    }

    fn name(&mut self, end: usize) -> Endpoint {
        let endpoints = &mut self.ports[self.ends[end].port].endpoints;
        let index = endpoints.iter().position(Option::is_none).unwrap_or(endpoints.len());
        endpoints.resize(endpoints.len().max(index + 1), None);
        endpoints[index] = Some(end);
        *self.ends[end].endpoint.insert(Endpoint(index as u32))
    }

    pub fn close(&mut self, end: usize) {
        let port = self.ends[end].port;
        let old = std::mem::replace(&mut self.ends[end], End { port, closed: true, ..End::default() });
        if let Some(endpoint) = old.endpoint {
            self.ports[port].endpoints[endpoint.0 as usize] = None;
        }
        self.ports[port].ends.retain(|open| *open != end);
        self.ends[end ^ 1].stop_sending();
        // A put whose source was read has left, like a frame that is done.
        for (_, operation) in old.travelling.0 {
            if matches!(operation.action, Action::Land(..)) {
                self.ends[end].travelling.push(0, operation);
            }
        }
    }

    pub fn poll(&mut self, port: usize) -> Option<Arrival> {
        self.sweep(port);
        let count = self.ports[port].ends.len();
        let first = self.rng.usize(0..count.max(1));
        (0..count).find_map(|step| self.advance(self.ports[port].ends[(first + step) % count]))
    }

    fn advance(&mut self, end: usize) -> Option<Arrival> {
        let (port, far) = (self.ends[end].port, self.ends[end ^ 1].port);
        self.depart(end);
        self.arrive(end ^ 1);
        if !self.config.features.contains(Features::EMULATED_RDMA) {
            self.arrive(end);
        }
        let Some(endpoint) = self.ends[end].endpoint else {
            let called = self.ends[end].inbox.len() > 0 && self.oldest_end(port, far) == Some(end);
            return called.then(|| Arrival::Other(Event::Accepted(self.name(end), self.ports[far].process)));
        };
        if let Some(token) = self.ends[end].completed.pop_front() {
            return Some(Arrival::Other(Event::RdmaDone(token)));
        }
        if let Some(frame) = self.ends[end].held.tick() {
            let delay = self.delay();
            self.ends[end ^ 1].inbox.push(delay, frame);
            if self.ends[end].held.len() == 0 {
                return Some(Arrival::Other(Event::Drained(endpoint)));
            }
        }
        if let Some((head, body)) = self.ends[end].inbox.tick() {
            return Some(Arrival::Frame(endpoint, head, body));
        }
        let silent = self.ends[end].inbox.len() + self.ends[end ^ 1].travelling.len() == 0;
        if silent && self.is_down(end) && !std::mem::replace(&mut self.ends[end].reported_down, true) {
            return Some(Arrival::Other(Event::Down(endpoint, Error::new("the simulated link is down"))));
        }
        None
    }

    /// Forgets ends of `port` that their caller closed without ever sending, so that it can call again.
    fn sweep(&mut self, port: usize) {
        let ends = &self.ends;
        self.ports[port].ends.retain(|end| {
            let (near, far) = (&ends[*end], &ends[end ^ 1]);
            !far.closed || near.endpoint.is_some() || near.inbox.len() + far.travelling.len() > 0
        });
    }

    fn depart(&mut self, end: usize) {
        let Some(mut operation) = self.ends[end].posted.tick() else { return };
        if let Action::Put(notice) = operation.action {
            operation.action = Action::Land(self.read(end, operation.local), notice);
            self.ends[end].completed.push_back(operation.token);
        }
        let delay = self.delay();
        self.ends[end].travelling.push(delay, operation);
    }

    fn arrive(&mut self, end: usize) {
        let Some(Operation { action, local, remote, token }) = self.ends[end].travelling.tick() else { return };
        let fetched = match action {
            Action::Put(_) => unreachable!("a put is read when it departs"),
            Action::Land(bytes, notice) => {
                self.write(end ^ 1, remote, &bytes);
                if let Some(head) = notice {
                    self.ends[end ^ 1].inbox.push(0, (head, Vec::new()));
                }
                return;
            }
            Action::Get => self.read(end ^ 1, remote),
            Action::Atomic(operation) => {
                let bytes = self.read(end ^ 1, remote);
                let old = u64::from_ne_bytes(bytes[..].try_into().expect("an atomic has eight bytes"));
                let new = match operation {
                    Atomic::FetchAdd(step) => old.wrapping_add(step),
                    Atomic::CompareSwap { expected, new } if expected == old => new,
                    Atomic::CompareSwap { .. } => old,
                };
                self.write(end ^ 1, remote, &new.to_ne_bytes());
                bytes
            }
        };
        self.write(end, local, &fetched);
        self.ends[end].completed.push_back(token);
    }

    fn check(&self, end: usize, span: Span, need: Access) -> *mut u8 {
        let port = &self.ports[self.ends[end].port];
        let allowed = port.regions.get(&span.key).is_some_and(|(range, access)| {
            let inside = range.contains(&span.address) && span.len as u64 <= range.end - span.address;
            inside && (need == Access::Read || *access == Access::ReadWrite)
        });
        assert!(allowed, "seed {}: {} has not registered {span:x?} for {need:?}", self.seed, port.process);
        std::ptr::with_exposed_provenance_mut(span.address as usize)
    }

    fn read(&self, end: usize, span: Span) -> Vec<u8> {
        // SAFETY: the span lies in a live registration, which is readable.
        unsafe { std::slice::from_raw_parts(self.check(end, span, Access::Read), span.len) }.to_vec()
    }

    fn write(&self, end: usize, span: Span, bytes: &[u8]) {
        // SAFETY: the span lies in a live, writable registration, and `bytes` was read from a span of its length.
        unsafe { self.check(end, span, Access::ReadWrite).copy_from(bytes.as_ptr(), span.len) };
    }
}
