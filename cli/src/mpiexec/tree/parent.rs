//! How an agent calls its parent: on any address that works, for the first time or after its connection has broken.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use if_addrs::IfAddr;
use ipnet::IpNet;

use super::handshake::{self, CHALLENGE, Call, PROOF, Verdict};
use super::{Contact, link};
use crate::mpiexec::protocol::{AgentId, Charter};

/// How long one address is tried alone before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Dialer {
    me: AgentId,
    charter: Charter,
    contact: Contact,
    /// The address that has last worked. If that refuses, the parent has ended.
    proven: Option<SocketAddr>,
}

/// Addresses on our own subnets first, then routed ones, and last those that this host has too.
fn by_promise(mut contact: Contact) -> Contact {
    let subnet = |address: &IfAddr| match address {
        IfAddr::V4(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
        IfAddr::V6(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
    };
    let own: Vec<_> = if_addrs::get_if_addrs().iter().flatten().filter_map(|it| subnet(&it.addr)).collect();
    contact.sort_by_key(|address| {
        let ip = address.ip();
        (own.iter().any(|net| net.addr() == ip), !own.iter().any(|net| net.contains(&ip)), ip.is_ipv6())
    });
    contact
}

/// A connection on which the parent has proved itself, and our own proof for it.
fn greet(me: AgentId, charter: &Charter, address: SocketAddr) -> io::Result<(TcpStream, [u8; PROOF])> {
    let mut socket = TcpStream::connect_timeout(&address, charter.host_timeout / 4)?;
    link::tune(&socket, charter.host_timeout)?;
    socket.set_read_timeout(Some(charter.host_timeout))?;
    let (hello, mut challenge) = (handshake::hello(me), [0; CHALLENGE]);
    socket.write_all(&hello)?;
    socket.read_exact(&mut challenge)?;
    let proof = Call::prove(charter.token, &hello, address, &challenge);
    Ok((socket, proof.ok_or_else(|| io::Error::other("something else answers there"))?))
}

fn hear_verdict(socket: &mut TcpStream, proof: &[u8]) -> io::Result<Verdict> {
    let mut len = [0; 2];
    socket.write_all(proof)?;
    socket.read_exact(&mut len)?;
    let mut bytes = vec![0; u16::from_le_bytes(len).into()];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

type Failures = Vec<(SocketAddr, io::Error)>;

impl Dialer {
    pub fn new(me: AgentId, charter: Charter, contact: Contact) -> Self {
        Self { me, charter, contact: by_promise(contact), proven: None }
    }

    /// Tries each address once. Only the first on which the parent answers gets our proof.
    fn try_all(&self) -> Result<(SocketAddr, TcpStream, Verdict), Failures> {
        let (sender, outcomes) = mpsc::channel();
        let (mut untried, mut failures) = (self.contact.iter(), Failures::new());
        while failures.len() < self.contact.len() {
            if let Some(&address) = untried.next() {
                let (me, charter, sender) = (self.me, self.charter.clone(), sender.clone());
                let call = move || sender.send((address, greet(me, &charter, address)));
                failures.extend(std::thread::Builder::new().spawn(call).err().map(|error| (address, error)));
            }
            match outcomes.recv_timeout(HEAD_START) {
                Ok((address, Ok((mut socket, proof)))) => match hear_verdict(&mut socket, &proof) {
                    Ok(verdict) => return Ok((address, socket, verdict)),
                    Err(error) => failures.push((address, error)),
                },
                Ok((address, Err(error))) if Some(address) == self.proven && is_refusal(&error) => {
                    return Err(vec![(address, error)]);
                }
                Ok((address, Err(error))) => failures.push((address, error)),
                Err(_) => {}
            }
        }
        Err(failures)
    }

    /// The connection, or nothing if the parent has ended or has given us up.
    pub fn call(&mut self) -> Result<Option<TcpStream>> {
        let (mut since, mut pause) = (Instant::now(), Duration::from_millis(10));
        loop {
            match self.try_all() {
                Ok((_, _, Verdict::Dismissed)) => return Ok(None),
                Ok((address, socket, Verdict::Welcome)) => {
                    self.proven = Some(address);
                    return Ok(Some(socket));
                }
                Ok((_, _, Verdict::Elsewhere(contact))) => {
                    (self.contact, self.proven, since) = (by_promise(contact), None, Instant::now());
                    continue;
                }
                Ok((address, _, Verdict::Later)) => (self.proven, since) = (Some(address), Instant::now()),
                Err(failures) => {
                    let all_refuse = failures.iter().all(|(_, error)| is_refusal(error));
                    if all_refuse && self.proven.is_some() {
                        return Ok(None);
                    }
                    if all_refuse || since.elapsed() > self.charter.host_timeout * 3 / 4 {
                        let tried =
                            Vec::from_iter(failures.iter().map(|(address, error)| format!("{address}: {error}")));
                        bail!("cannot call back ({}); open the firewall for a --port-range", tried.join(", "));
                    }
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

fn is_refusal(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ConnectionRefused
}
