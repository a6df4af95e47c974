//! The client side of whatever started this process: PMI-1, PMIx, or nothing.

mod channel;
mod detect;
mod helper;
mod hosts;
mod obituary;
mod pmi1;
#[allow(unsafe_code)]
mod pmix;
#[allow(unsafe_code)]
mod pmix_library;
mod singleton;

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

pub use detect::{abort, connect};
pub use hosts::Hosts;
pub use obituary::Obituary;
use railmpi_btl_api::{Error, Process};

/// The field in which our `mpiexec` says whether it has other hosts than a rank's own.
pub const OTHER_HOSTS_KEY: &str = "other_hosts";

/// The ranks that were started together, as one of them sees it.
#[derive(Clone, Debug)]
pub struct Job {
    /// This process.
    pub me: Process,
    /// The number of ranks.
    pub size: u32,
    /// Which of the launcher's programs this process runs.
    pub appnum: Option<u32>,
    /// How many processes could usefully run.
    pub universe: Option<u32>,
    /// Where the ranks are.
    pub hosts: Hosts,
    /// The port of the processes that spawned this job.
    pub parent_port: Option<String>,
}

/// One program to spawn.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// Its path, or a name to search for.
    pub program: OsString,
    /// Its arguments, without its name.
    pub args: Vec<OsString>,
    /// The number of processes.
    pub count: u32,
    /// Hints. Every launcher knows `wdir` and `path`, and those that speak PMI-1 know `host`.
    pub info: Vec<(String, String)>,
}

impl Command {
    fn hint(&self, key: &str) -> Option<&str> {
        self.info.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The most processes, up to its count, that the hint `soft` allows.
    ///
    /// # Errors
    /// The hint is malformed, or allows no such number.
    pub fn soft_count(&self) -> Result<u32, Error> {
        let Some(hint) = self.hint("soft") else { return Ok(self.count) };
        let largest = |triplet: &str| {
            let numbers: Option<Vec<i32>> = triplet.split(':').map(|number| number.trim().parse().ok()).collect();
            let [first, last, step] = match numbers?[..] {
                [only] => [only, only, 1],
                [first, last] => [first, last, 1],
                [first, last, step] if step != 0 => [first, last, step],
                _ => return None,
            }
            .map(i64::from);
            let (low, high) = if step > 0 { (first, last) } else { (last, first) };
            let high = high.min(self.count.into());
            Some(u32::try_from(high - (high - first).rem_euclid(step)).ok().filter(|count| i64::from(*count) >= low))
        };
        let counts: Option<Vec<_>> = hint.split(',').map(largest).collect();
        let refusal = |why: &str| Error::new(format!("the hint soft=\"{hint}\" {why}"));
        let counts = counts.ok_or_else(|| refusal("is not a list of a, a:b and a:b:c"))?;
        counts.into_iter().flatten().max().ok_or_else(|| refusal("allows no number of processes up to maxprocs"))
    }
}

/// How many ranks run this one's program, if our `mpiexec` has started it.
pub fn program_size() -> Option<u32> {
    crate::variables::parsed(crate::variables::PROGRAM_SIZE)
}

/// The services of a launcher. An error means that it refused, or has gone.
pub trait Launcher: Send {
    /// This process and its job.
    fn job(&self) -> &Job;

    /// Stores a value that all ranks can look up after the next fence. A key is one word of up to 40 bytes.
    fn publish(&mut self, key: &str, value: &[u8]) -> Result<(), Error>;

    /// Enters a barrier of the whole job.
    fn start_fence(&mut self) -> Result<(), Error>;

    /// Whether all ranks have entered the last fence. It never blocks. Ask before each sleep, since any other call
    /// may have silenced the doorbell.
    fn fence_done(&mut self) -> Result<bool, Error>;

    /// A descriptor that is readable when [`Launcher::fence_done`] may have changed.
    fn doorbell(&self) -> Option<BorrowedFd<'_>>;

    /// Fetches what `rank` published before a fence that is done. A later fence may be outstanding.
    fn lookup(&mut self, rank: u32, key: &str) -> Result<Vec<u8>, Error>;

    /// Whether [`Launcher::lookup`] would find a value, although the fence after it is not done.
    fn has_published(&mut self, _rank: u32, _key: &str) -> Result<bool, Error> {
        Ok(false)
    }

    /// Sets a mark that belongs to no rank, and that any number of them may set. A launcher that has none ignores it.
    fn mark(&mut self, _key: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it is certain that no rank has set a mark before a fence that is done.
    fn lacks_mark(&mut self, _key: &str) -> Result<bool, Error> {
        Ok(false)
    }

    /// Asks the launcher to let the job outlive a rank. If it tells of deaths, it does so by an [`Obituary`] on this
    /// stream, and its fences do not wait for the dead. No fence may be outstanding.
    fn tolerate_faults(&mut self) -> Result<Option<UnixStream>, Error> {
        Ok(None)
    }

    /// Starts a new job, which finds `parent_port` in its [`Job`]. Where the launcher cannot, our `mpiexec` does.
    fn spawn(&mut self, commands: &[Command], parent_port: &str, mpiexec: &Path) -> Result<(), Error>;

    /// The id of the job that has last been spawned, if the launcher says.
    fn last_spawned(&self) -> Option<u64> {
        None
    }

    /// Whether a job that is spawned with no hint of a host may run on another host than this.
    fn may_spawn_elsewhere(&self) -> bool {
        false
    }

    /// Says that no spawned job is connected to this process any more, so that [`Launcher::finalize`] need not wait.
    fn release_children(&mut self) {}

    /// Gives a port a name that is not yet taken.
    fn publish_name(&mut self, service: &str, port: &str) -> Result<(), Error>;

    /// The port of that name, if there is one.
    fn lookup_name(&mut self, service: &str) -> Result<Option<String>, Error>;

    /// Withdraws a name, and says whether there was one.
    fn unpublish_name(&mut self, service: &str) -> Result<bool, Error>;

    /// Tells the launcher that this process may exit, and waits for jobs that our own `mpiexec` runs for it.
    fn finalize(&mut self) -> Result<(), Error>;

    /// Takes [`Launcher::finalize`] back.
    fn rejoin(&mut self) -> Result<(), Error> {
        Err(admitted_once())
    }
}

/// The id of the job with this name: FNV-1a, which is the same in every build.
pub(crate) fn job_id(name: &[u8]) -> u64 {
    name.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

/// The exit status for an abort code. One that is not zero never looks like success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

fn admitted_once() -> Error {
    Error::new(
        "this process has ended its part in the job, and its launcher admits it only once; open a session before \
         MPI_Finalize, or start the job with railmpi's mpiexec",
    )
}

fn unpublished(rank: u32, key: &str) -> Error {
    Error::new(format!("rank {rank} has not published {key}; check that all ranks run the same version of railmpi"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soft_spawn_takes_the_largest_count_that_is_allowed() {
        let count = |hint: &str| {
            Command { count: 9, info: vec![("soft".into(), hint.into())], ..Command::default() }.soft_count().ok()
        };
        let hints = ["0:100", "2:10:2,7", "20:1:-4", "1, 3", "10:20", "1:5:0", "many"];
        assert_eq!(hints.map(count), [Some(9), Some(8), Some(8), Some(3), None, None, None]);
    }
}
