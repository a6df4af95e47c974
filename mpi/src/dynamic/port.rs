//! Ports. One is a listening abstract Unix socket, and for other hosts a TCP socket too.
//!
//! Its name is `railmpi:SOCKET:TOKEN:TCP-PORT:HOST`, short enough for the 256 bytes of the MPICH ABI. A caller must
//! begin by showing the token, and is answered with an empty record when it is accepted.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use railmpi_btl_api::host;

use super::stream::Stream;
use crate::driver::Rouser;
use crate::{Class, Comm, Error, Mpi, Result, bail, ensure};

/// How many callers may be waiting to show the token. Beyond that the oldest is dropped.
const MOST_CALLERS: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the callers of a port may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Host,
    Network,
}

struct Port {
    token: String,
    unix: UnixListener,
    tcp: Option<TcpListener>,
    callers: VecDeque<Stream>,
}

fn socket_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("railmpi-port-{name}"))
}

impl Port {
    fn open(host_name: &str, reach: Reach) -> io::Result<(String, Self)> {
        let [socket, token] = [(); 2].map(|()| format!("{:016x}", host::secret()));
        let unix = UnixListener::bind_addr(&socket_address(&socket)?)?;
        unix.set_nonblocking(true)?;
        let anywhere = [(Ipv6Addr::UNSPECIFIED, 0).into(), std::net::SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))];
        let tcp = (reach == Reach::Network).then(|| TcpListener::bind(&anywhere[..])).transpose()?;
        let number = tcp
            .as_ref()
            .map_or(Ok(0), |tcp| tcp.set_nonblocking(true).and(tcp.local_addr()).map(|address| address.port()))?;
        Ok((
            format!("railmpi:{socket}:{token}:{number}:{host_name}"),
            Self { token, unix, tcp, callers: VecDeque::new() },
        ))
    }

    /// A caller that has shown the token.
    fn try_accept(&mut self) -> Option<Stream> {
        let local = self.unix.accept().map(|(socket, _)| OwnedFd::from(socket));
        let remote = self.tcp.iter().filter_map(|tcp| tcp.accept().ok()).map(|(socket, _)| OwnedFd::from(socket));
        self.callers.extend(local.into_iter().chain(remote).map(Stream::new));
        self.callers.drain(..self.callers.len().saturating_sub(MOST_CALLERS));
        for _ in 0..self.callers.len() {
            let mut caller = self.callers.pop_front()?;
            match caller.try_receive(self.token.len()) {
                // One that has given up waiting has closed its end since.
                Ok(Some(token)) if token == self.token.as_bytes() && caller.try_receive(0).is_ok() => {
                    return Some(caller);
                }
                Ok(None) => self.callers.push_back(caller),
                _ => {}
            }
        }
        None
    }
}

/// What connects a process to other jobs.
#[derive(Default)]
pub(crate) struct Ports {
    /// The open ports, by name.
    open: Mutex<HashMap<String, Port>>,
    /// The communicators to the jobs that it has spawned, and has not disconnected from.
    pub(super) children: Mutex<Vec<Weak<Comm>>>,
}

impl Ports {
    pub(super) fn open(&self, mpi: &Mpi, reach: Reach) -> Result<String> {
        let (name, port) =
            Port::open(&mpi.host, reach).map_err(|cause| railmpi_btl_api::Error::os("open a port", cause))?;
        self.open.lock().insert(name.clone(), port);
        Ok(name)
    }

    pub(super) fn close(&self, name: &str) -> Result<()> {
        ensure!(self.open.lock().remove(name).is_some(), Port, "this process has no open port \"{name}\"");
        Ok(())
    }

    pub fn has_connected_children(&self) -> bool {
        !self.children.lock().is_empty()
    }

    pub fn close_all(&self) {
        self.open.lock().clear();
    }

    /// It fails if a rank of the `expected` job dies.
    pub(super) fn accept(&self, mpi: &Mpi, call: &'static str, name: &str, expected: Option<u64>) -> Result<Stream> {
        let is_in_vain = || {
            let engine = mpi.engine();
            engine.dead().iter().any(|peer| Some(engine.process(*peer).job) == expected)
        };
        let mut caller = mpi.wait_for(call, Rouser::Clock, || match self.open.lock().get_mut(name) {
            _ if is_in_vain() => Some(Err(Error::new(Class::ProcFailed, "a process that was spawned has died"))),
            Some(port) => port.try_accept().map(Ok),
            None => Some(Err(Error::new(Class::Port, format_args!("this process has no open port \"{name}\"")))),
        })?;
        caller.send(mpi, call, &[]).map(|()| caller)
    }
}

pub(super) fn connect(mpi: &Mpi, name: &str, patience: Duration) -> Result<Stream> {
    let &["railmpi", socket, token, number, host_name] = name.trim().splitn(5, ':').collect::<Vec<_>>().as_slice()
    else {
        bail!(Port, "\"{name}\" is not the name of a port")
    };
    let over_tcp = |local_failure: io::Error| {
        let Ok(number @ 1..) = number.parse::<u16>() else { return Err(local_failure) };
        let host_name = if host_name == mpi.host { "localhost" } else { host_name };
        let attempts =
            (host_name, number).to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        let mut failure = local_failure;
        attempts
            .filter_map(|attempt| attempt.map_err(|cause| failure = cause).ok())
            .next()
            .map(OwnedFd::from)
            .ok_or(failure)
    };
    let socket = socket_address(socket)
        .and_then(|address| UnixStream::connect_addr(&address))
        .map(OwnedFd::from)
        .or_else(over_tcp);
    let fail = |cause| {
        Error::new(
            Class::Port,
            format_args!("cannot connect to the port on {host_name}, which may have been closed: {cause}"),
        )
    };
    let mut stream = Stream::new(socket.map_err(fail)?);
    stream.send(mpi, "MPI_Comm_connect", token.as_bytes())?;
    let since = Instant::now();
    let late = || {
        Error::new(
            Class::Port,
            format_args!("nobody has accepted within {} s; the hint \"timeout\" gives more time", patience.as_secs()),
        )
    };
    let welcome = || stream.try_receive(0).transpose().or_else(|| (since.elapsed() > patience).then(|| Err(late())));
    mpi.wait_for("MPI_Comm_connect", Rouser::Clock, welcome).map(|_| stream)
}
