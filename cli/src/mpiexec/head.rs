//! `mpiexec` on the host where it was typed: the coordinator, this host's agent and the console, in one event loop.

use std::num::NonZeroU32;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::agent::{Agent, Event, input};
use super::console::{Console, Failure, Origin};
use super::coordinator::{Action, Coordinator, Site};
use super::options::{Options, Program};
use super::poller::earliest;
use super::protocol::{Addressed, AgentId, Channel, Charter, OUTPUT_WINDOW, Order, Report, Signed};
use super::signals;
use super::tree::{Tree, random};

/// How long output waits for a reader that has stalled, once the end has been asked for.
const PATIENCE: Duration = Duration::from_secs(2);

/// Our input, on its way to a rank of another host. A piece is read whenever the last has been taken.
struct RemoteInput {
    agent: AgentId,
    wanted: SyncSender<()>,
    pieces: Receiver<Vec<u8>>,
}

pub struct Head {
    coordinator: Coordinator,
    agent: Agent,
    console: Console,
    input: Option<RemoteInput>,
}

impl Head {
    pub fn new(options: Options, site: Site, programs: Vec<Program>) -> Result<Self> {
        let charter = Charter {
            token: random(),
            tree: Tree { fan_out: NonZeroU32::new(options.fan_out).unwrap_or(NonZeroU32::MAX) },
            host_timeout: options.host_timeout,
            ports: options.ports,
            tolerates_faults: options.tolerates_faults,
            wants_shapes: programs.iter().any(|program| program.app.binding.per_unit.is_some()),
        };
        let agent = Agent::new(AgentId::HEAD, &charter)?;
        let console = Console::new(options.style.clone(), &agent.poller)?;
        let mut coordinator =
            Coordinator::new(options, site, charter.tree, std::env::vars_os().collect(), Instant::now());
        coordinator.start(programs)?;
        Ok(Self { coordinator, agent, console, input: None })
    }

    /// Spawns for the process that has started us. It shares the fate of those jobs, as it would under `mpiexec`.
    pub fn serve_parent(mut self) -> Result<u8> {
        let parent = rustix::process::getppid();
        self.agent.adopt(UnixStream::from(rustix::stdio::stdin().try_clone_to_owned()?));
        let status = self.run()?;
        if let Some(parent) =
            parent.filter(|_| self.agent.has_dropped_adoptee() && rustix::process::getppid() == parent)
        {
            signals::send(parent.as_raw_pid(), libc::SIGTERM);
        }
        Ok(status)
    }

    /// Runs until all jobs have ended and their output has been written.
    pub fn run(&mut self) -> Result<u8> {
        self.settle()?;
        while self.coordinator.outcome().is_none() {
            let stalls_at = self.stalls_at();
            let is_stalled = stalls_at.is_some_and(|due| due <= Instant::now());
            if is_stalled {
                // Ranks that have last words must be able to say them, if to nobody.
                self.agent.order(Addressed { to: None, order: Order::Credit(OUTPUT_WINDOW) });
                self.settle()?;
            }
            self.turn(if is_stalled { Some(Instant::now() + PATIENCE / 10) } else { stalls_at })?;
        }
        let events = self.agent.dismiss()?;
        self.handle(events)?;
        while !self.console.is_idle() && self.stalls_at().is_none_or(|due| due > Instant::now()) {
            self.turn(self.stalls_at())?;
        }
        Ok(self.coordinator.outcome().unwrap_or(1))
    }

    /// From when output is dropped: the end has been asked for, and the reader takes nothing.
    fn stalls_at(&self) -> Option<Instant> {
        let since = self.coordinator.hurried_since.filter(|_| !self.console.is_idle())?;
        Some(since.max(self.console.progress) + PATIENCE)
    }

    fn turn(&mut self, limit: Option<Instant>) -> Result<()> {
        let events = self.agent.turn(earliest([limit, self.coordinator.deadline()]))?;
        self.handle(events)
    }

    fn handle(&mut self, events: Vec<Event>) -> Result<()> {
        self.coordinator.advance(Instant::now());
        for event in events {
            let Event::Signal(signal) = event else { continue };
            self.coordinator.signal(signal);
            if signal == libc::SIGTSTP {
                self.settle()?;
                signals::send(std::process::id() as i32, libc::SIGSTOP);
            }
        }
        self.settle()
    }

    /// Carries orders and reports between the parts until none has more to say.
    fn settle(&mut self) -> Result<()> {
        let (credits, failure) = self.console.collect();
        credits.into_iter().for_each(|(agent, bytes)| self.order(agent, Order::Credit(bytes)));
        match failure {
            Some(Failure::ReaderHasLeft) => self.coordinator.end(128 + libc::SIGPIPE as u8),
            Some(Failure::Other(message)) => self.coordinator.fail(1, message),
            None => {}
        }
        if let Some((agent, bytes)) = self.input.as_ref().and_then(|it| Some((it.agent, it.pieces.try_recv().ok()?))) {
            self.order(agent, Order::Input(bytes));
        }
        loop {
            self.act();
            let reports = self.agent.settle();
            if reports.is_empty() {
                return Ok(());
            }
            reports.into_iter().try_for_each(|report| self.take(report))?;
        }
    }

    fn order(&mut self, to: AgentId, order: Order) {
        self.agent.order(Addressed { to: Some(to), order });
    }

    fn act(&mut self) {
        for action in self.coordinator.actions.drain(..) {
            match action {
                Action::Order(order) => self.agent.order(order),
                Action::Say(text) => self.console.print(Channel::Stderr, format!("mpiexec: {text}\n")),
                Action::Answer(text) => super::status::answer(text),
                Action::Show(text) => self.console.print(Channel::Stdout, text),
            }
        }
    }

    fn take(&mut self, Signed { from, report }: Signed) -> Result<()> {
        match report {
            Report::Output(_) if self.stalls_at().is_some_and(|due| due <= Instant::now()) => {}
            Report::Output(output) => {
                let (host, job_size) = (self.coordinator.host_of(from), self.coordinator.size_of(output.rank.job));
                self.console.show(output, &Origin { agent: from, host, job_size });
            }
            Report::Listening(contact) => drop(self.agent.children.contacts.insert(from, contact)),
            Report::InputTaken => self.read_input(from)?,
            report => {
                let was_recruiting = self.coordinator.is_recruiting();
                self.coordinator.take(Signed { from, report });
                if was_recruiting && !self.coordinator.is_recruiting() {
                    self.agent.starters.withdraw_tickets();
                }
                // A message must keep its place among the output.
                self.act();
            }
        }
        Ok(())
    }

    fn read_input(&mut self, agent: AgentId) -> Result<()> {
        if self.input.is_none() {
            let ((wanted, wishes), (sender, pieces)) = (mpsc::sync_channel(1), mpsc::channel());
            let poller = self.agent.poller.clone();
            let work = move || wishes.iter().try_for_each(|()| sender.send(input::read_ours()).map(|()| poller.ring()));
            std::thread::Builder::new().spawn(work).context("cannot start a thread")?;
            self.input = Some(RemoteInput { agent, wanted, pieces });
        }
        self.input.iter().for_each(|input| _ = input.wanted.try_send(()));
        Ok(())
    }
}
