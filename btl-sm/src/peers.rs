//! The table of endpoints, and how each comes to be mapped.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;

use railmpi_btl_api::host::SharedMemory;
use railmpi_btl_api::{Endpoint, Error, Event, Process, Sent};
use rustix::io::Errno;
use slab::Slab;

use crate::address::Address;
use crate::attach;
use crate::handover::{Handover, Letter};
use crate::outbox::Outbox;

enum Link {
    /// The peer has sent to us, but we have had nothing for it yet.
    Unmapped,
    /// The peer has been asked for its descriptors.
    Asked,
    Mapped(Outbox),
    Failed,
}

struct Peer {
    link: Link,
    address: Address,
    /// Whether cross-memory attach reaches it, once that has been tried.
    attachable: Option<bool>,
}

pub struct Peers {
    table: Slab<Peer>,
    failures: Vec<(Endpoint, Error)>,
    endpoints: HashMap<Process, Endpoint>,
    handover: Handover,
    me: Address,
}

impl Peers {
    pub fn new(me: Address) -> Result<Self, Error> {
        let handover = Handover::open(me)?;
        Ok(Self { table: Slab::new(), failures: Vec::new(), endpoints: HashMap::new(), handover, me })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.handover.descriptor()
    }

    pub fn endpoint_of(&self, process: Process) -> Option<Endpoint> {
        self.endpoints.get(&process).copied()
    }

    pub fn accept(&mut self, address: Address) -> Endpoint {
        self.add(address, Link::Unmapped)
    }

    pub fn connect(&mut self, address: Address) -> Result<Endpoint, Error> {
        Ok(self.add(address, self.map(&address)?))
    }

    fn add(&mut self, address: Address, link: Link) -> Endpoint {
        let endpoint = Endpoint(self.table.insert(Peer { link, address, attachable: None }) as u32);
        self.endpoints.insert(address.owner(), endpoint);
        endpoint
    }

    pub fn remove(&mut self, endpoint: Endpoint) {
        if let Some(peer) = self.table.try_remove(endpoint.0 as usize) {
            self.endpoints.remove(&peer.address.owner());
            self.failures.retain(|(failed, _)| *failed != endpoint);
        }
    }

    fn map(&self, peer: &Address) -> Result<Link, Error> {
        Outbox::through_proc(peer, &self.me).map(Link::Mapped).or_else(|denied| {
            let asked = self.handover.send(peer, &[]);
            asked.map(|()| Link::Asked).map_err(|cause| Error::new(format!("{denied}; its socket gives: {cause}")))
        })
    }

    fn set_link(&mut self, endpoint: Endpoint, link: Result<Link, Error>) {
        match link {
            Ok(link) => self.table[endpoint.0 as usize].link = link,
            Err(error) => self.fail(endpoint, error),
        }
    }

    pub fn fail(&mut self, endpoint: Endpoint, error: Error) {
        if !matches!(std::mem::replace(&mut self.table[endpoint.0 as usize].link, Link::Failed), Link::Failed) {
            self.failures.push((endpoint, error));
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        Vec::from_iter(self.endpoints.values().copied()).into_iter().for_each(|it| self.fail(it, error.clone()));
    }

    #[inline(always)]
    pub fn has_failure(&self) -> bool {
        !self.failures.is_empty()
    }

    #[inline(always)]
    pub fn next_failure(&mut self) -> Option<Event<'static>> {
        self.failures.pop().map(|(endpoint, error)| Event::Down(endpoint, error))
    }

    /// Where frames for an endpoint go, or else what to tell their sender.
    #[inline(always)]
    pub fn outbox(&mut self, endpoint: Endpoint) -> Result<&mut Outbox, Sent> {
        if let Some(Peer { link: Link::Unmapped, address, .. }) = self.table.get(endpoint.0 as usize) {
            self.map_late(endpoint, *address);
        }
        match self.table.get_mut(endpoint.0 as usize).map(|peer| &mut peer.link) {
            Some(Link::Mapped(outbox)) => Ok(outbox),
            Some(Link::Asked) => Err(Sent::Full),
            _ => Err(Sent::Down),
        }
    }

    #[inline(always)]
    pub fn mapped(&mut self, endpoint: Endpoint) -> Option<&mut Outbox> {
        if let Link::Mapped(outbox) = &mut self.table.get_mut(endpoint.0 as usize)?.link { Some(outbox) } else { None }
    }

    #[cold]
    fn map_late(&mut self, endpoint: Endpoint, address: Address) {
        self.set_link(endpoint, self.map(&address));
    }

    pub fn outboxes(&mut self) -> impl Iterator<Item = &mut Outbox> {
        self.table.iter_mut().filter_map(|(_, peer)| match &mut peer.link {
            Link::Mapped(outbox) => Some(outbox),
            _ => None,
        })
    }

    /// The peer's address, if cross-memory attach reaches it.
    pub fn attachable(&mut self, endpoint: Endpoint) -> Option<&Address> {
        let peer = self.table.get_mut(endpoint.0 as usize)?;
        peer.attachable.get_or_insert_with(|| attach::works(&peer.address)).then_some(&peer.address)
    }

    fn asked(&self) -> impl Iterator<Item = (Endpoint, Address)> {
        let asked = self.table.iter().filter(|(_, peer)| matches!(peer.link, Link::Asked));
        asked.map(|(index, peer)| (Endpoint(index as u32), peer.address))
    }

    pub fn is_asking(&self) -> bool {
        self.asked().next().is_some()
    }

    /// Answers requests with `descriptors`, takes the answers to our own, and repeats those that have none.
    pub fn exchange_descriptors(&mut self, descriptors: [BorrowedFd<'_>; 2]) {
        while let Some(letter) = self.handover.receive() {
            match letter {
                // If the answer cannot be sent, the requester has gone.
                Letter::Request(peer) => _ = self.handover.send(&peer, &descriptors),
                Letter::Refusal(socket) => {
                    let Some((endpoint, _)) = self.asked().find(|(_, asked)| asked.socket == socket) else { continue };
                    self.fail(endpoint, Error::new("the peer does not accept the token in its shared-memory address"));
                }
                Letter::Overflow(peer) => {
                    let Some((endpoint, _)) = self.asked().find(|(_, asked)| *asked == peer) else { continue };
                    self.fail(endpoint, Error::os("take the peer's shared memory", Errno::MFILE));
                }
                Letter::Reply(peer, segment, doorbell) => {
                    let Some((endpoint, _)) = self.asked().find(|(_, asked)| *asked == peer) else { continue };
                    let outbox = SharedMemory::from_descriptor(segment, peer.ticket())
                        .and_then(|memory| Outbox::new(memory, doorbell, &self.me));
                    // It may be asleep, waiting for word of room that we could not send until now.
                    self.set_link(endpoint, outbox.inspect(Outbox::wake).map(Link::Mapped));
                }
            }
        }
        for (endpoint, address) in self.asked().collect::<Vec<_>>() {
            if let Err(cause) = self.handover.send(&address, &[]) {
                self.fail(endpoint, Error::os("ask the peer for its shared memory", cause));
            }
        }
    }
}
