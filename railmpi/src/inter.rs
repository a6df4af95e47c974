//! Communicators between two groups, and the starting of further processes.

use std::ops::Deref;
use std::process::Command;

use railmpi_mpi::{self as mpi, Class};
use railmpi_runtime::launcher;

use crate::{Comm, Group, Peer, Result, Tag};

/// A communicator between two groups.
///
/// It has all of [`Comm`]'s messages, whose peers are ranks of the *other* group; `rank` and `size` are about this one.
/// Its only collectives are those below, and `Comm`'s give an error: [merge](InterComm::merge) it for them.
#[derive(Debug)]
pub struct InterComm(pub(crate) Comm);

fn request((command, count): &(&Command, usize)) -> mpi::Result<launcher::Command> {
    let invalid = |cause| mpi::Error::new(Class::Arg, cause);
    if command.get_envs().len() != 0 {
        return Err(invalid("a launcher cannot change a spawned program's environment; spawn it through `env`"));
    }
    let folder =
        command.get_current_dir().map(|folder| folder.to_str().ok_or_else(|| invalid("a folder is not UTF-8")));
    Ok(launcher::Command {
        program: command.get_program().into(),
        args: command.get_args().map(Into::into).collect(),
        count: u32::try_from(*count).map_err(|_| invalid("too many processes are asked for"))?,
        info: Vec::from_iter(folder.transpose()?.map(|folder| ("wdir".into(), folder.into()))),
    })
}

/// # Other groups
impl Comm {
    /// Joins these ranks to another group, which makes the same call. Collective.
    ///
    /// `leader` is a rank of this communicator. It meets the other group's leader, which is rank `other_leader` of
    /// `through`, under this tag.
    pub fn bridge(&self, leader: usize, through: &Self, other_leader: usize, tag: u32) -> Result<InterComm> {
        let (leader, other) = (Peer::from(leader).0, (&*through.raw, Peer::from(other_leader).0));
        self.collectively(|raw| raw.create_inter(leader, Ok(other), Tag::from(tag).0.0)).map(Self::new).map(InterComm)
    }

    /// Starts a job of so many processes of each of the root's commands, which finds these ranks as its
    /// [parent](Comm::parent). Collective.
    ///
    /// A command gives its program, arguments and working directory. Without a launcher that can spawn, railmpi's
    /// `mpiexec` must be on the `PATH`.
    pub fn spawn(&self, commands: &[(&Command, usize)], root: usize) -> Result<InterComm> {
        let requests = || commands.iter().map(request).collect();
        self.collectively(|raw| raw.spawn(requests, Peer::from(root).0)).map(Self::new).map(InterComm)
    }

    /// The group that has spawned this job. Only the communicator that [`run`](crate::run) gives can have one.
    pub fn parent(&self) -> Option<&InterComm> {
        self.parent.as_deref()
    }

    /// Which of its job's commands this process runs, if the launcher says so.
    pub fn command_index(&self) -> Option<usize> {
        self.raw.mpi().job().appnum.map(|index| index as usize)
    }

    /// How many processes may run in all, spawned ones included, if the launcher says so.
    pub fn universe_size(&self) -> Option<usize> {
        self.raw.mpi().job().universe.map(|size| size as usize)
    }
}

impl InterComm {
    /// The number of ranks in the other group.
    pub fn remote_size(&self) -> usize {
        self.raw.peer_count()
    }

    /// Those ranks, in their order.
    pub fn remote_group(&self) -> Group {
        Group::new(self, self.raw.remote_group().expect("it joins two groups"))
    }

    /// Returns once all ranks of the other group have called it.
    pub fn barrier(&self) -> Result<()> {
        self.exclusively(|raw| raw.barrier())
    }

    /// The communicator of both groups, in which this one comes where it says. Collective in both.
    pub fn merge(&self, order: MergeOrder) -> Result<Comm> {
        self.exclusively(|raw| raw.merge(order == MergeOrder::Last)).map(Comm::new)
    }
}

/// Where a group's ranks come in a [merge](InterComm::merge). If both groups say the same, either may come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeOrder {
    /// Before the other group's.
    First,
    /// After them.
    Last,
}

impl Deref for InterComm {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}
