//! The messages between an agent and its parent. They outlive any one TCP connection.
//!
//! Each end keeps what it has sent until the other acknowledges it, and on a new connection sends that again. No more
//! is in flight than a socket's buffer holds. So the kernel of a stopped process still acknowledges everything, and a
//! connection that times out has really lost its path.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};

use crate::mpiexec::poller::{Poller, Source};

const WINDOW: u64 = 32 << 10;
/// A segment begins with the place of its bytes in the stream, their number, and the number of bytes received.
const HEADER: usize = 24;
const LONGEST_MESSAGE: usize = 1 << 30;

#[derive(Debug, PartialEq, Eq)]
pub struct Garbage;

/// One end of the two byte streams, without any I/O.
#[derive(Default)]
pub struct Stream {
    /// All from `acknowledged` on.
    kept: VecDeque<u8>,
    acknowledged: u64,
    sent: u64,
    received: u64,
    /// What the other end has been told of `received`.
    told: u64,
    segments: Vec<u8>,
    messages: VecDeque<u8>,
}

impl Stream {
    pub fn send(&mut self, message: &impl Serialize) {
        let bytes = postcard::to_allocvec(message).expect("all messages can be encoded");
        self.kept.extend(&(bytes.len() as u32).to_le_bytes());
        self.kept.extend(&bytes);
    }

    /// Begins again on a new connection.
    pub fn rewind(&mut self) {
        (self.sent, self.told) = (self.acknowledged, 0);
        self.segments.clear();
    }

    /// Appends the segment that is due, if one is.
    pub fn emit(&mut self, wire: &mut Vec<u8>) {
        let (start, end) = ((self.sent - self.acknowledged) as usize, self.kept.len().min(WINDOW as usize));
        if start < end || self.received - self.told >= WINDOW / 4 {
            let len = (end - start) as u64;
            wire.extend([self.sent, len, self.received].map(u64::to_le_bytes).as_flattened());
            wire.extend(self.kept.range(start..end));
            (self.sent, self.told) = (self.sent + len, self.received);
        }
    }

    pub fn absorb(&mut self, wire: &[u8]) -> Result<(), Garbage> {
        self.segments.extend(wire);
        let mut rest = &self.segments[..];
        while let Some((header, body)) = rest.split_first_chunk::<HEADER>() {
            let [place, len, received] = std::array::from_fn(|at| u64::from_le_bytes(header.as_chunks().0[at]));
            let fresh = received.checked_sub(self.acknowledged).filter(|fresh| *fresh <= self.kept.len() as u64);
            let (fresh, known) =
                fresh.zip(self.received.checked_sub(place)).filter(|_| len <= WINDOW).ok_or(Garbage)?;
            let Some((bytes, after)) = body.split_at_checked(len as usize) else { break };
            self.kept.drain(..fresh as usize);
            (self.acknowledged, self.sent) = (received, self.sent.max(received));
            let new = &bytes[known.min(len) as usize..];
            self.messages.extend(new);
            (self.received, rest) = (self.received + new.len() as u64, after);
        }
        self.segments.drain(..self.segments.len() - rest.len());
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Garbage> {
        if self.messages.len() < 4 {
            return Ok(None);
        }
        let len = u32::from_le_bytes(std::array::from_fn(|at| self.messages[at])) as usize;
        if len > self.messages.len() - 4 {
            return if len > LONGEST_MESSAGE { Err(Garbage) } else { Ok(None) };
        }
        let message = postcard::from_bytes(&self.messages.make_contiguous()[4..4 + len]).map_err(|_| Garbage);
        self.messages.drain(..4 + len);
        message.map(Some)
    }
}

/// Why a link has no connection any more.
#[derive(Debug)]
pub enum Break {
    /// The other process has ended.
    Closed,
    Garbage,
    /// Another connection may yet be made.
    Path(io::Error),
}

/// Makes the kernel give up on a connection whose path has been dead for a quarter of the host's time.
pub fn tune(socket: &TcpStream, host_timeout: Duration) -> io::Result<()> {
    let (socket, limit) = (SockRef::from(socket), (host_timeout / 4).min(Duration::from_secs(3600)));
    let pause = (limit / 3).max(Duration::from_secs(1));
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(pause).with_interval(pause))?;
    socket.set_tcp_user_timeout(Some(limit))?;
    socket.set_tcp_nodelay(true)
}

pub struct Link {
    pub stream: Stream,
    socket: Option<TcpStream>,
    unwritten: Vec<u8>,
    poller: Poller,
}

impl Link {
    pub fn new(poller: &Poller) -> Self {
        Self { stream: Stream::default(), socket: None, unwritten: Vec::new(), poller: poller.clone() }
    }

    pub fn attach(&mut self, socket: TcpStream, source: Source, key: usize) -> anyhow::Result<()> {
        self.detach();
        socket.set_nonblocking(true)?;
        self.poller.watch_changes(&socket, source, key)?;
        self.socket = Some(socket);
        Ok(())
    }

    pub fn detach(&mut self) {
        self.socket.take().into_iter().for_each(|socket| self.poller.unwatch(socket));
        self.unwritten.clear();
        self.stream.rewind();
    }

    /// Adds all messages that have come. Those before a break count too.
    pub fn read<T: DeserializeOwned>(&mut self, messages: &mut Vec<T>) -> Result<(), Break> {
        let mut buffer = [0; 16 << 10];
        let cause = 'reading: loop {
            match self.socket.as_mut().map(|socket| socket.read(&mut buffer)) {
                None => return Ok(()),
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Some(Err(error)) => break Break::Path(error),
                Some(Ok(0)) => break Break::Closed,
                Some(Ok(len)) if self.stream.absorb(&buffer[..len]).is_err() => break Break::Garbage,
                Some(Ok(_)) => {}
            }
            while let Some(message) = self.stream.receive().transpose() {
                let Ok(message) = message else { break 'reading Break::Garbage };
                messages.push(message);
            }
        };
        self.detach();
        Err(cause)
    }

    pub fn flush(&mut self) -> Result<(), Break> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        self.stream.emit(&mut self.unwritten);
        while !self.unwritten.is_empty() {
            match socket.write(&self.unwritten) {
                Ok(len) => drop(self.unwritten.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => {
                    self.detach();
                    return Err(Break::Path(error));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_once_and_in_order_wherever_connections_break() {
        let mut random = fastrand::Rng::with_seed(1);
        let messages: Vec<String> = (0..60).map(|number| number.to_string().repeat(random.usize(..9000))).collect();
        let (mut ends, mut got) = ([Stream::default(), Stream::default()], [Vec::<String>::new(), Vec::new()]);
        messages.iter().for_each(|message| ends.iter_mut().for_each(|end| end.send(message)));
        let mut wires = [Vec::new(), Vec::new()];
        for _ in 0..5000 {
            let from = random.usize(..2);
            ends[from].emit(&mut wires[from]);
            assert!(ends[from].sent - ends[from].acknowledged <= WINDOW);
            let carried = random.usize(..=wires[from].len());
            ends[1 - from].absorb(wires[from].drain(..carried).as_slice()).unwrap();
            got[1 - from].extend(std::iter::from_fn(|| ends[1 - from].receive::<String>().unwrap()));
            if random.u8(..30) == 0 {
                ends.iter_mut().for_each(Stream::rewind);
                wires = Default::default();
            }
        }
        assert!(got[0] == messages && got[1] == messages);
    }
}
