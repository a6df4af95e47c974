//! The agent of one host: it starts and watches that host's ranks, and relays for the agents below it.
//!
//! It decides nothing. Its owner gives it orders, runs its event loop, and carries its reports to the coordinator.

pub mod environment;
pub mod input;
mod obituaries;
mod pmi;
#[allow(unsafe_code)]
pub mod process;
mod ranks;
mod start;
mod streams;

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::WaitOptions;

use self::process::Original;
use self::ranks::Ranks;
use super::binding::Shape;
use super::poller::{Poller, Source, earliest};
use super::protocol::{Addressed, AgentId, Charter, Fate, Order, Report, Signed};
use super::signals::Signals;
use super::tree::Way;
use super::tree::children::Children;
use super::tree::relay::Relay;
use super::tree::starter::Starters;

/// How long the tools that have started agents get to end by themselves, so that a scheduler sees a clean step.
const FAREWELL: Duration = Duration::from_secs(3);

/// What the loop leaves to its owner.
pub enum Event {
    Signal(i32),
    Parent,
}

pub struct Agent {
    me: AgentId,
    charter: Charter,
    pub poller: Poller,
    signals: Signals,
    relay: Relay,
    pub children: Children,
    pub starters: Starters,
    ranks: Ranks,
}

impl Agent {
    /// It takes over the signals and the children of the process, which must have no other thread yet.
    pub fn new(me: AgentId, charter: &Charter) -> Result<Self> {
        let (signals, poller) = (Signals::take_over().context("cannot take over signals")?, Poller::new()?);
        poller.watch(&signals, Source::Signals, 0)?;
        let original = Original::raise_limits(signals.original);
        let mut agent = Self {
            me,
            charter: charter.clone(),
            relay: Relay::new(me, charter.tree),
            children: Children::new(me, charter, &poller),
            starters: Starters::new(&poller, original),
            ranks: Ranks::new(me, &poller, original)?,
            signals,
            poller,
        };
        let shape = if charter.wants_shapes { agent.ranks.topology.shape() } else { Shape::default() };
        agent.report(Report::Ready(shape));
        Ok(agent)
    }

    /// Makes the process at the other end of `socket` the one rank of the next job, which is then not started.
    pub fn adopt(&mut self, socket: UnixStream) {
        self.ranks.adoptee = Some(socket);
    }

    /// Whether the adopted process has been cut off before it had finalized.
    pub fn has_dropped_adoptee(&self) -> bool {
        self.ranks.dropped_adoptee
    }

    pub fn report(&mut self, report: Report) {
        self.ranks.reports.push(report);
    }

    pub fn order(&mut self, message: Addressed) {
        self.relay.order(message);
    }

    /// Does all that can be done without waiting, and returns what is for the coordinator.
    pub fn settle(&mut self) -> Vec<Signed> {
        loop {
            for (way, message) in std::mem::take(&mut self.relay.down) {
                match way {
                    Some(Way::Child(child)) => self.children.send(Some(child), &message),
                    Some(Way::Here) => self.obey(message.order),
                    None => {
                        self.children.send(None, &message);
                        self.obey(message.order);
                    }
                }
            }
            self.children.flush();
            let own = self.ranks.reports.drain(..).map(|report| (Way::Here, Signed { from: self.me, report }));
            self.children.reports.drain(..).chain(own).for_each(|(way, message)| self.relay.report(way, message));
            if self.relay.down.is_empty() {
                return std::mem::take(&mut self.relay.up);
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Recruit(method, recruits) => match self.children.listen() {
                Ok(contact) => {
                    self.ranks.reports.extend(self.starters.start(&method, recruits, &self.charter, &contact))
                }
                Err(error) => {
                    let agents = recruits.iter().map(|recruit| recruit.agent).collect();
                    self.report(Report::StarterFailed(agents, format!("{error:#}")));
                }
            },
            Order::Listen => {
                let report = self.children.listen().map(Report::Listening);
                self.report(report.unwrap_or_else(|error| Report::Lost(self.me, format!("{error:#}"))));
            }
            Order::Launch(_) => {
                // Starting ranks takes a while, which the agents below need not wait for.
                self.children.flush();
                self.ranks.obey(order);
            }
            _ => self.ranks.obey(order),
        }
    }

    /// Waits for something to happen, at most until `deadline`, and handles it.
    pub fn turn(&mut self, deadline: Option<Instant>) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for (source, key) in self.poller.wait(earliest([deadline, self.children.deadline(), self.ranks.deadline()]))? {
            match source {
                Source::Signals => self.take_signals(&mut events),
                Source::Bell => {}
                Source::Parent => events.push(Event::Parent),
                Source::Listener => self.children.accept(),
                Source::Caller => self.children.hear_caller(key),
                Source::Child => self.children.read(AgentId(key as u32)),
                Source::Starter => self.starters.read(key),
                Source::Streams => self.ranks.forward_output(),
                Source::Input => self.ranks.feed_input(),
                Source::Rank => self.ranks.serve(key),
                Source::RankListener => self.ranks.accept(),
                Source::RankCaller => self.ranks.hear_caller(key),
            }
        }
        let now = Instant::now();
        self.children.expire(now);
        self.ranks.expire(now);
        Ok(events)
    }

    fn take_signals(&mut self, events: &mut Vec<Event>) {
        while let Some(signal) = self.signals.next() {
            if signal != libc::SIGCHLD {
                events.push(Event::Signal(signal));
                continue;
            }
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                let killed = status.terminating_signal().map(|signal| Fate::Killed(signal as u8));
                let fate = killed.unwrap_or(Fate::Exited(status.exit_status().unwrap_or(0) as u8));
                if !self.ranks.exited(pid.as_raw_pid(), fate) {
                    self.ranks.reports.extend(self.starters.exited(pid.as_raw_pid(), fate));
                }
            }
        }
    }

    /// Kills the ranks that are left, ends the agents below, and gives their starters a moment to follow.
    pub fn dismiss(&mut self) -> Result<Vec<Event>> {
        self.ranks.kill_all();
        self.children.close();
        let (limit, mut events) = (Instant::now() + FAREWELL, Vec::new());
        while (self.starters.are_running() || self.ranks.are_running()) && Instant::now() < limit {
            events.extend(self.turn(Some(limit))?);
        }
        Ok(events)
    }
}
