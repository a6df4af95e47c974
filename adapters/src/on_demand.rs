//! A port that costs nothing until a peer is on none of the rank's other subnets.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use railmpi_btl_api::{
    Btl, Caps, Endpoint, Error, Event, Features, Header, Pace, Process, Rdma, Scope, Sent, Settings, Setup, Sleep,
};

use crate::bell::{self, Bell};

type Open = dyn FnMut(&Setup<'_>, &[u8]) -> Result<Box<dyn Btl>, Error> + Send;

/// A rail that is opened by its first [`Btl::connect`].
pub struct OnDemand {
    caps: Caps,
    open: Box<Open>,
    me: Process,
    settings: Settings,
    warn: fn(&str),
    /// An epoll set of the rail's doorbell, and of a bell that has a sleeper arm the new rail.
    doorbell: OwnedFd,
    opened: Option<Bell>,
    rail: Option<Box<dyn Btl>>,
}

impl OnDemand {
    /// `open` is given the address of the peer, and may refuse that before it opens anything.
    ///
    /// # Errors
    /// No descriptor is left.
    pub fn new(
        mut caps: Caps,
        setup: &Setup<'_>,
        open: impl FnMut(&Setup<'_>, &[u8]) -> Result<Box<dyn Btl>, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        caps.features |= Features::ON_DEMAND;
        let (settings, doorbell) = (setup.settings.clone(), bell::set()?);
        Ok(Self {
            caps,
            open: Box::new(open),
            me: setup.me,
            settings,
            warn: setup.warn,
            doorbell,
            opened: None,
            rail: None,
        })
    }

    fn open(&mut self, address: &[u8]) -> Result<Box<dyn Btl>, Error> {
        let mut setup = Setup::new(self.me, &self.settings, Scope::Network);
        setup.warn = self.warn;
        let (rail, opened) = ((self.open)(&setup, address)?, Bell::new()?);
        bell::watch(&self.doorbell, rail.doorbell().into_iter().chain([opened.as_fd()]))?;
        self.opened.insert(opened).ring();
        // Some limits are known only now.
        self.caps = rail.caps().clone();
        self.caps.features |= Features::ON_DEMAND;
        Ok(rail)
    }
}

impl Btl for OnDemand {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        &[]
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let rail = match self.rail.take() {
            Some(rail) => rail,
            None => self.open(address)?,
        };
        self.rail.insert(rail).connect(peer, address)
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        self.rail.as_mut().map_or(Sent::Down, |rail| rail.send(to, head, body, pace))
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.rail.as_mut().map_or(Sent::Down, |rail| rail.send_packed(to, head, len, pack))
    }

    fn flush(&mut self) {
        self.rail.iter_mut().for_each(|rail| rail.flush());
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.rail.as_mut()?.poll()
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        self.opened = None;
        self.rail.as_mut().map_or(Sleep::Armed, |rail| rail.arm(now))
    }

    fn disarm(&mut self) {
        self.rail.iter_mut().for_each(|rail| rail.disarm());
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.rail.iter_mut().for_each(|rail| rail.close(endpoint));
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.rail.as_mut()?.rdma()
    }
}
