//! Joining jobs that were started apart: ports, spawning and published names.
//!
//! The two leaders meet on a socket of their own, where they trade what [`Comm::bridge`] needs. All other traffic keeps
//! moving meanwhile, and everything afterwards goes over the rails.

mod port;
mod stream;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use railmpi_runtime::launcher::Command;

pub(crate) use port::Ports;

use self::port::Reach;
use self::stream::Stream;
use crate::driver::Rouser;
use crate::{Class, Comm, Error, Info, Mpi, Rank, Result, bail, ensure};

/// How long a caller waits to be accepted, unless a hint says otherwise.
const CONNECT_SECONDS: u64 = 90;

impl Comm {
    /// Builds the intercommunicator over the stream that the root gets from `meet`.
    fn bridge_over(&self, call: &'static str, root: Rank, meet: impl FnOnce() -> Result<Stream>) -> Result<Arc<Self>> {
        self.require_intra()?;
        let root = self.checked_root(root)?;
        let mut stream = (root == self.rank()).then(meet);
        self.bridge(call, root, &mut |bytes| {
            let stream = stream.as_mut().expect("only the root trades").as_mut().map_err(|error| error.clone())?;
            // With fault tolerance, the likely reason for the end of the stream is one that the program is ready for.
            let blame =
                |error| if self.mpi().tolerates_faults() { Error::new(Class::ProcFailed, error) } else { error };
            stream.trade(self.mpi(), call, &bytes).map_err(blame)
        })
    }

    /// Waits for a group to connect to a port, which only the root looks at.
    pub fn accept(&self, port: &dyn Fn() -> Result<String>, _hints: &Info, root: Rank) -> Result<Arc<Self>> {
        self.bridge_over("MPI_Comm_accept", root, || {
            self.mpi().ports.accept(self.mpi(), "MPI_Comm_accept", &port()?, None)
        })
    }

    /// Connects to a port, which only the root looks at.
    pub fn connect(&self, port: &dyn Fn() -> Result<String>, hints: &Info, root: Rank) -> Result<Arc<Self>> {
        let seconds = hints.get("timeout").and_then(|seconds| seconds.trim().parse().ok()).unwrap_or(CONNECT_SECONDS);
        self.bridge_over("MPI_Comm_connect", root, || port::connect(self.mpi(), &port()?, Duration::from_secs(seconds)))
    }

    /// Joins this process, which must be alone in the communicator, to the one at the other end of a socket.
    pub fn join(&self, socket: BorrowedFd<'_>) -> Result<Arc<Self>> {
        let socket = socket
            .try_clone_to_owned()
            .map_err(|cause| Error::new(Class::Arg, format_args!("the socket is unusable: {cause}")));
        self.bridge_over("MPI_Comm_join", Rank(0), || socket.map(Stream::new))
    }

    /// Starts the programs that the root gives, and connects to them.
    pub fn spawn(&self, commands: impl FnOnce() -> Result<Vec<Command>>, root: Rank) -> Result<Arc<Self>> {
        const CALL: &str = "MPI_Comm_spawn";
        let mpi = self.mpi();
        let children = self.bridge_over(CALL, root, || {
            let commands = commands()?;
            ensure!(commands.iter().any(|command| command.count != 0), Arg, "no process is asked for");
            let names_host = commands.iter().flat_map(|command| &command.info).any(|(key, _)| key == "host");
            let may_leave = mpi.job.hosts.count() > 1 || names_host || mpi.launcher.lock().may_spawn_elsewhere();
            let port = mpi.ports.open(mpi, if may_leave { Reach::Network } else { Reach::Host })?;
            let mut launcher = mpi.launcher.lock();
            let started = launcher.spawn(&commands, &port, &mpi.mpiexec).map(|()| launcher.last_spawned());
            drop(launcher);
            let stream = started
                .map_err(|cause| Error::new(Class::Spawn, cause))
                .and_then(|job| mpi.ports.accept(mpi, CALL, &port, job));
            mpi.close_port(&port).and(stream)
        })?;
        mpi.ports.children.lock().push(Arc::downgrade(&children));
        Ok(children)
    }

    /// Connects a world to the group that has spawned it, if one has.
    pub fn connect_to_parent(&self) -> Result<Option<Arc<Self>>> {
        let parent = self
            .mpi()
            .job
            .parent_port
            .clone()
            .map(|port| self.connect(&|| Ok(port.clone()), &Info::default(), Rank(0)))
            .transpose();
        if let (Err(error), true) = (&parent, self.mpi().tolerates_faults()) {
            // An error would abort the parents too, who may well go on.
            railmpi_runtime::tell(format_args!(
                "{} ends, since it cannot join its parents: {error}",
                self.mpi().label()
            ));
            railmpi_runtime::crash::exit_at_once(1);
        }
        Ok(parent?.inspect(|parent| parent.set_name("MPI_COMM_PARENT")))
    }

    /// Waits until neither side needs the other any more.
    pub fn disconnect(&self) -> Result<()> {
        const CALL: &str = "MPI_Comm_disconnect";
        let sending = || self.mpi().engine().has_unfinished_sends(|context| self.owns_context(context));
        self.mpi().wait_for(CALL, Rouser::Engine, || (!sending()).then_some(()));
        self.barrier()?;
        self.mpi().ports.children.lock().retain(|children| !std::ptr::eq(children.as_ptr(), self));
        Ok(())
    }
}

impl Mpi {
    /// Opens a port that processes of any host can connect to, and returns its name.
    pub fn open_port(&self) -> Result<String> {
        self.ports.open(self, Reach::Network)
    }

    /// Closes a port.
    pub fn close_port(&self, name: &str) -> Result<()> {
        self.ports.close(name)
    }

    /// Gives a port a name that all jobs of this launcher can look up.
    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        self.launcher.lock().publish_name(service, port).map_err(|cause| Error::new(Class::Service, cause))
    }

    /// Withdraws that name.
    pub fn unpublish_name(&self, service: &str) -> Result<()> {
        ensure!(self.launcher.lock().unpublish_name(service)?, Service, "no port is published as \"{service}\"");
        Ok(())
    }

    /// The port with that name.
    pub fn lookup_name(&self, service: &str) -> Result<String> {
        let Some(port) = self.launcher.lock().lookup_name(service)? else {
            bail!(Name, "no port is published as \"{service}\"")
        };
        Ok(port)
    }
}
