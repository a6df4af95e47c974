//! The processes that a rail knows. An endpoint is never reused, so that late messages of a closed one stay out.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use railmpi_btl_api::{Endpoint, Error, Event, Process, host};
use rustc_hash::FxHashMap;

use crate::libfabric::{Destination, Port};
use crate::wire::{self, Address, Kind, Numbers, Preamble};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// It has sent to us, and the rail's caller has not been told.
    Unannounced,
    Open,
    /// It has failed or has been closed. Nothing more is delivered from it.
    Ended,
}

/// What sending to a peer takes.
#[derive(Clone, Copy)]
pub struct Route {
    pub destination: Destination,
    pub token: u64,
    pub witness: Option<SocketAddr>,
}

impl Route {
    pub fn preamble(self, from: Process, kind: Kind, numbers: Numbers) -> Preamble {
        Preamble { token: self.token, from, kind, numbers }
    }
}

pub struct Peer<S> {
    pub process: Process,
    /// Known from `connect` or from its `Hello`, and so always for a peer that has been open.
    pub route: Option<Route>,
    pub state: State,
    pub stream: S,
}

pub struct Peers<S> {
    pub me: Process,
    pub token: u64,
    pub address: Vec<u8>,
    /// Events other than frames. They are reported before any further frame.
    pub events: VecDeque<Event<'static>>,
    dialect: u64,
    table: Vec<Peer<S>>,
    endpoints: FxHashMap<Process, Endpoint>,
}

impl<S: Default> Peers<S> {
    pub fn new(me: Process, dialect: u64, witness: u16, port: &Port) -> Result<Self, Error> {
        let (token, (events, table, endpoints)) = (host::secret(), Default::default());
        let address = Address { dialect, witness, name: &port.name()?, token }.to_bytes();
        Ok(Self { me, token, address, events, dialect, table, endpoints })
    }

    pub fn endpoint_of(&mut self, process: Process) -> Endpoint {
        *self.endpoints.entry(process).or_insert_with(|| {
            self.table.push(Peer { process, route: None, state: State::Unannounced, stream: S::default() });
            Endpoint(self.table.len() as u32 - 1)
        })
    }

    /// An endpoint that nothing arrives from, for a caller that is only to be refused.
    pub fn add_stranger(&mut self, route: Route) -> Endpoint {
        self.table.push(Peer { process: self.me, route: Some(route), state: State::Ended, stream: S::default() });
        Endpoint(self.table.len() as u32 - 1)
    }

    pub fn resolve(&self, port: &mut Port, address: &[u8]) -> Result<Route, Error> {
        let address = Address::parse(address).ok_or_else(|| Error::new("the peer's libfabric address is malformed"))?;
        if address.dialect != self.dialect {
            return Err(Error::new(
                "the peer has another libfabric provider, endpoint type or MTU; set btl_ofi_provider alike everywhere",
            ));
        }
        let witness =
            wire::ip_of(address.name).filter(|_| address.witness != 0).map(|ip| SocketAddr::new(ip, address.witness));
        Ok(Route { destination: port.resolve(address.name)?, token: address.token, witness })
    }

    pub fn learn_route(&mut self, port: &mut Port, endpoint: Endpoint, address: &[u8]) -> Result<(), Error> {
        if self[endpoint].route.is_none() {
            self[endpoint].route = Some(self.resolve(port, address)?);
        }
        Ok(())
    }

    pub fn connect(&mut self, port: &mut Port, process: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let endpoint = self.endpoint_of(process);
        if self[endpoint].state == State::Ended {
            return Err(Error::new(format!("the libfabric endpoint of {process} has been closed")));
        }
        self.learn_route(port, endpoint, address)?;
        self[endpoint].state = State::Open;
        Ok(endpoint)
    }

    /// Tells the rail's caller of a peer whose `Hello` has had its turn.
    pub fn announce(&mut self, endpoint: Endpoint) {
        if self[endpoint].state == State::Unannounced && self[endpoint].route.is_some() {
            self[endpoint].state = State::Open;
            self.events.push_back(Event::Accepted(endpoint, self[endpoint].process));
        }
    }

    pub fn fail(&mut self, endpoint: Endpoint, cause: Error) {
        if std::mem::replace(&mut self[endpoint].state, State::Ended) == State::Open {
            self.events.push_back(Event::Down(endpoint, cause));
        }
    }

    /// A rail that cannot receive has lost every peer, and must say so, since they would wait for ever.
    pub fn fail_all_if_deaf(&mut self, port: &Port) {
        if let Some(cause) = port.deafness() {
            self.fail_all(cause);
        }
    }

    pub fn fail_all(&mut self, cause: &Error) {
        (0..self.table.len() as u32).for_each(|index| self.fail(Endpoint(index), cause.clone()));
    }

    pub fn close(&mut self, endpoint: Endpoint) {
        self[endpoint].state = State::Ended;
        self.events.retain(|event| !matches!(event, Event::Accepted(of, _) | Event::Down(of, _) if *of == endpoint));
    }
}

impl<S> Index<Endpoint> for Peers<S> {
    type Output = Peer<S>;

    fn index(&self, endpoint: Endpoint) -> &Peer<S> {
        &self.table[endpoint.0 as usize]
    }
}

impl<S> IndexMut<Endpoint> for Peers<S> {
    fn index_mut(&mut self, endpoint: Endpoint) -> &mut Peer<S> {
        &mut self.table[endpoint.0 as usize]
    }
}
