//! How ranks learn of deaths under a launcher that does not tell, such as `srun --no-kill`.
//!
//! Each rank keeps a TCP connection to the next living one, on which that one sends all deaths that it knows of. Only
//! the kernel of a rank's own host declares it dead, by ending or refusing the connection. So a rank that is slow or
//! stopped is not, and a host that falls silent ends the job.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use railmpi_btl_api::{Error, Process, host};
use railmpi_runtime::launcher::Obituary;
use rustix::net::sockopt;
use serde::{Deserialize, Serialize};

use super::modex::Modexes;
use crate::Mpi;
use crate::driver::start_thread;

const KEY: &str = "vigil";
/// How long a caller has to show the token.
const GREETING: Duration = Duration::from_secs(5);

/// What a rank publishes. A caller shows the first token, and is answered with the second.
#[derive(Clone, Serialize, Deserialize)]
struct Address {
    host: String,
    port: u16,
    tokens: [u64; 2],
}

#[derive(Default)]
struct Knowledge {
    dead: BTreeSet<u32>,
    watchers: Vec<TcpStream>,
    has_ended: bool,
}

pub(crate) struct Vigil {
    me: Process,
    size: u32,
    address: Address,
    listener: TcpListener,
    patience: Duration,
    knowledge: Mutex<Knowledge>,
    post: Box<dyn Fn(Obituary) -> bool + Send + Sync>,
}

fn read_token(mut stream: &TcpStream, expected: u64) -> io::Result<()> {
    let mut token = [0; 8];
    stream.read_exact(&mut token)?;
    // Another process has the port by now.
    if token == expected.to_le_bytes() { Ok(()) } else { Err(ErrorKind::ConnectionRefused.into()) }
}

fn means_death(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

impl Vigil {
    /// It comes before the first fence.
    pub fn begin(
        mpi: &Mpi,
        patience: Duration,
        post: Box<dyn Fn(Obituary) -> bool + Send + Sync>,
    ) -> Result<Arc<Self>, Error> {
        let anywhere = [(Ipv6Addr::UNSPECIFIED, 0).into(), SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))];
        let (host, listener) = match mpi.job.hosts.count() {
            1 => (Ipv4Addr::LOCALHOST.to_string(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))),
            _ => (mpi.host.clone(), TcpListener::bind(&anywhere[..])),
        };
        let listening = listener.and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        let (port, listener) =
            listening.map_err(|cause| Error::os("listen for the rank that watches this one", cause))?;
        let address = Address { host, port, tokens: [host::secret(), host::secret()] };
        mpi.launcher.lock().publish(KEY, &postcard::to_allocvec(&address).expect("a vector takes any length"))?;
        let (me, size, knowledge) = (mpi.job.me, mpi.job.size, Mutex::default());
        let vigil = Arc::new(Self { me, size, address, listener, patience, knowledge, post });
        let watched = Arc::clone(&vigil);
        start_thread("railmpi-watched", move || watched.admit_watchers())?;
        Ok(vigil)
    }

    /// It comes after the fence has been entered.
    pub fn start_watching(self: Arc<Self>, mpi: &Mpi) -> Result<(), Error> {
        let (modexes, label, fatal) = (mpi.modexes.clone(), mpi.label(), mpi.fatal);
        let watch = move || {
            if let (Err(cause), false) = (self.watch_all(&modexes), self.knowledge.lock().has_ended) {
                fatal(&format!("{label} cannot tell whether a rank lives: {cause}"));
            }
        };
        start_thread("railmpi-watcher", watch).map(drop)
    }

    /// From here on the others take this rank for dead, which no longer matters to them.
    pub fn end(&self) {
        let mut knowledge = self.knowledge.lock();
        knowledge.has_ended = true;
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        knowledge.watchers.drain(..).for_each(|watcher| _ = watcher.shutdown(Shutdown::Both));
    }

    fn admit_watchers(&self) {
        for caller in self.listener.incoming() {
            let Ok(mut caller) = caller else {
                if self.knowledge.lock().has_ended {
                    return;
                }
                std::thread::sleep(GREETING / 100);
                continue;
            };
            let prepared = caller.set_nodelay(true).and(caller.set_read_timeout(Some(GREETING)));
            if prepared.and_then(|()| read_token(&caller, self.address.tokens[0])).is_ok() {
                let mut knowledge = self.knowledge.lock();
                let known = knowledge.dead.iter().flat_map(|rank| self.obituary(*rank).to_bytes());
                _ = caller.write_all(&Vec::from_iter(self.address.tokens[1].to_le_bytes().into_iter().chain(known)));
                knowledge.watchers.push(caller);
            }
        }
    }

    fn obituary(&self, rank: u32) -> Obituary {
        Obituary { process: Process { rank, ..self.me }, is_dead: true }
    }

    fn learn(&self, rank: u32) {
        let mut knowledge = self.knowledge.lock();
        if rank < self.size && rank != self.me.rank && knowledge.dead.insert(rank) {
            knowledge.watchers.retain(|mut watcher| watcher.write_all(&self.obituary(rank).to_bytes()).is_ok());
            (self.post)(self.obituary(rank));
        }
    }

    fn watch_all(&self, modexes: &Modexes) -> Result<(), Error> {
        for (step, rank) in (1..self.size).map(|step| (step, (self.me.rank + step) % self.size)) {
            if self.knowledge.lock().has_ended || self.knowledge.lock().dead.contains(&rank) {
                continue;
            }
            let address: Address = postcard::from_bytes(&modexes.fetch_value(rank, KEY)?)
                .map_err(|_| Error::new(format!("the address of rank {rank} is damaged")))?;
            let fail =
                |cause| Error::os(format_args!("watch rank {rank} on {}, port {}", address.host, address.port), cause);
            let end = match self.call(&address) {
                Ok(stream) => loop {
                    match Obituary::read(&stream) {
                        Ok(obituary) => self.learn(obituary.process.rank),
                        Err(end) => break end,
                    }
                },
                // A firewall refuses too, so the first call must work.
                Err(refusal) if step == 1 && refusal.kind() == ErrorKind::ConnectionRefused => {
                    return Err(fail(refusal));
                }
                Err(end) => end,
            };
            if !means_death(&end) {
                return Err(fail(end));
            }
            self.learn(rank);
        }
        Ok(())
    }

    fn call(&self, address: &Address) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect((address.host.as_str(), address.port))?;
        let period = (self.patience / 4).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, period)?;
        sockopt::set_tcp_keepintvl(&stream, period)?;
        sockopt::set_tcp_keepcnt(&stream, 3)?;
        stream.write_all(&address.tokens[0].to_le_bytes())?;
        read_token(&stream, address.tokens[1]).map(|()| stream)
    }
}
