//! `mpiexec --agent`: an agent on another host. It lives as long as its parent does, and then kills its ranks.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, bail};

use super::agent::{Agent, Event};
use super::poller::{Poller, Source};
use super::protocol::{Addressed, Order, Report};
use super::tree::link::{Break, Link};
use super::tree::parent::Dialer;
use super::tree::ticket::Ticket;

type Dialed = (Dialer, Result<Option<TcpStream>>);

fn read_ticket(file: Option<OsString>) -> Result<Ticket> {
    let mut line = String::new();
    let Some(path) = file else {
        std::io::stdin().read_line(&mut line).context("cannot read the ticket")?;
        return Ticket::parse(&line);
    };
    let read = std::fs::File::open(&path).and_then(|file| BufReader::new(file).read_line(&mut line));
    read.with_context(|| format!("cannot read {}; all hosts must share the home directory", path.display()))?;
    let ticket = Ticket::parse(&line)?;
    if ticket.recruits.len() == 1 {
        _ = std::fs::remove_file(path);
    }
    Ok(ticket)
}

/// Calls on another thread, so that the ranks are served meanwhile.
fn call(mut dialer: Dialer, poller: &Poller) -> Result<Receiver<Dialed>> {
    let ((sender, receiver), poller) = (mpsc::channel(), poller.clone());
    let work = move || {
        let outcome = dialer.call();
        _ = sender.send((dialer, outcome));
        poller.ring();
    };
    std::thread::Builder::new().spawn(work).context("cannot start a thread").map(|_| receiver)
}

pub fn run(ticket_file: Option<OsString>) -> Result<()> {
    let ticket = read_ticket(ticket_file)?;
    let me = ticket.holder()?;
    let mut agent = Agent::new(me, &ticket.charter)?;
    let outcome = serve(&mut agent, Dialer::new(me, ticket.charter, ticket.contact));
    agent.dismiss().and(outcome)
}

fn serve(agent: &mut Agent, mut dialer: Dialer) -> Result<()> {
    let (mut link, mut calling) = (Link::new(&agent.poller), call(dialer.clone(), &agent.poller)?);
    let mut has_seen_a_job = false;
    loop {
        agent.settle().iter().for_each(|report| link.stream.send(report));
        let (mut outcome, mut orders) = (link.flush(), Vec::new());
        for event in if outcome.is_ok() { agent.turn(None)? } else { Vec::new() } {
            match event {
                Event::Parent => outcome = link.read(&mut orders),
                Event::Signal(libc::SIGINT | libc::SIGTERM) if !has_seen_a_job => return Ok(()),
                Event::Signal(signal @ (libc::SIGINT | libc::SIGTERM)) => {
                    agent.report(Report::Interrupted(signal as u8))
                }
                // A hang-up only tells of the login that has started us, and a scheduler signals the ranks itself.
                Event::Signal(_) => {}
            }
        }
        has_seen_a_job |= orders.iter().any(|message: &Addressed| matches!(message.order, Order::Launch(_)));
        orders.into_iter().for_each(|order| agent.order(order));
        match outcome {
            Ok(()) => {}
            Err(Break::Closed) => return Ok(()),
            Err(Break::Garbage) => bail!("the parent has sent a malformed message"),
            Err(Break::Path(_)) => calling = call(dialer.clone(), &agent.poller)?,
        }
        if let Ok((wiser, outcome)) = calling.try_recv() {
            let Some(socket) = outcome? else { return Ok(()) };
            dialer = wiser;
            link.attach(socket, Source::Parent, 0)?;
        }
    }
}
