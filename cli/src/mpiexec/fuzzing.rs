//! What the fuzz targets need of this command's private parts.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use super::coordinator::simulation::Simulation;
use super::hosts::{list, rankfile};
use super::protocol::{Addressed, AgentId, Order, Question, Report, Signed};
use super::tree::handshake::{self, Call, Verdict};
use super::tree::link::Stream;
use super::tree::ticket::Ticket;

/// The hosts of a list and then of a file, if each is well-formed. The file is read as a rank file too.
pub fn hosts(text: &str, file: &Path) -> Vec<(String, Option<u32>)> {
    _ = rankfile::read(file);
    let lists = [list::parse(text), list::read_file(file)];
    lists.into_iter().flatten().flatten().map(|host| (host.name, host.slots)).collect()
}

/// What an agent reads before it trusts anybody: a ticket, a hello, a challenge, a proof and a verdict.
pub fn first_words(bytes: &[u8]) {
    _ = Ticket::parse(&String::from_utf8_lossy(bytes));
    _ = (postcard::from_bytes::<Ticket>(bytes), postcard::from_bytes::<Verdict>(bytes));
    let (token, address) = (super::tree::random(), ([127, 0, 0, 1], 1).into());
    let Some((hello, rest)) = bytes.split_first_chunk() else { return };
    _ = handshake::caller(hello);
    let admits = |proof| Call::answer(token, hello, address).0.admits(proof);
    assert!(!rest.first_chunk().is_some_and(admits), "a stranger was let in");
    assert!(
        rest.first_chunk().and_then(|it| Call::prove(token, hello, address, it)).is_none(),
        "a stranger was obeyed"
    );
}

/// One end of a link that has bytes in flight, and gets these pieces. An empty one is a new connection.
pub fn link(pieces: &[&[u8]]) {
    let mut end = Stream::default();
    for piece in pieces {
        end.send(&piece.len());
        end.emit(&mut Vec::new());
        if piece.is_empty() {
            end.rewind();
        }
        if end.absorb(piece).is_err() {
            return;
        }
        while let Ok(Some(_)) = end.receive::<Signed>() {}
    }
}

/// A running job on six hosts, into whose tree these encoded messages are dropped. It must still be able to end.
pub fn tree(messages: &[&[u8]]) {
    // A large job is no fault, but would only slow the search down.
    const SMALL: u32 = 64;
    let mut job = Simulation::new(6, 2, NonZeroU32::new(2).expect("it is not zero"));
    for (choice, bytes) in messages.iter().filter_map(|message| message.split_first()) {
        let agent = AgentId(u32::from(choice % 8));
        match (choice / 8 % 4, postcard::from_bytes::<Addressed>(bytes), postcard::from_bytes::<Report>(bytes)) {
            (0, Ok(Addressed { order: Order::Launch(launch), .. }), _) if launch.map.size() > SMALL => {}
            (0, Ok(message), _) => job.order(agent, message),
            (1, ..) => job.coordinator.signal(bytes.len() as i32),
            (.., Ok(Report::Ask(_, Question::Spawn(all, _)))) if all.iter().any(|it| it.count > SMALL) => {}
            (.., Ok(report)) => job.report(agent, report),
            _ => {}
        }
        job.wait(Duration::from_millis(400));
    }
    job.coordinator.end(1);
    (0..3).for_each(|_| job.wait(Duration::from_secs(60)));
    assert!(job.coordinator.outcome().is_some(), "the job never ends");
}
