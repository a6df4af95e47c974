//! `railmpi status`: this user's jobs on this host, and what the ranks of one are doing.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use railmpi_report::Lines;

use crate::mpiexec;

#[derive(clap::Args)]
pub struct Options {
    /// The job, which is the pid of its mpiexec. With only one running, it need not be named.
    job: Option<u32>,
}

/// The arguments of a process, if it is an `mpiexec` of railmpi that this user has started.
fn arguments(pid: u32) -> Option<String> {
    let folder = Path::new("/proc").join(pid.to_string());
    (folder.metadata().ok()?.uid() == rustix::process::geteuid().as_raw()).then_some(())?;
    let (program, line) = (folder.join("exe").read_link().ok()?, std::fs::read(folder.join("cmdline")).ok()?);
    let words: Vec<_> = String::from_utf8_lossy(&line).split_terminator('\0').skip(1).map(String::from).collect();
    let name = program.file_name()?.to_str()?.trim_end_matches(" (deleted)");
    let is_ours = ["mpiexec", "mpirun"].contains(&name) && program.with_file_name("railmpi").exists();
    (is_ours && words.first().is_some_and(|first| first != mpiexec::AGENT_FLAG)).then(|| words.join(" "))
}

pub fn run(options: &Options) -> Result<String> {
    let pids = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let jobs: Vec<(u32, String)> = pids.filter_map(|pid| Some((pid, arguments(pid)?))).collect();
    let line = |(pid, arguments): &(u32, String)| format!("job {pid}: mpiexec {arguments}\n");
    let job = match (options.job, &jobs[..]) {
        (None, []) => return Ok("You have no job whose mpiexec is on this host.\n".into()),
        (None, [only]) => only,
        (None, _) => {
            return Ok(jobs.iter().map(line).collect::<String>() + "`railmpi status JOB` shows the ranks of one.\n");
        }
        (Some(pid), _) => match jobs.iter().find(|job| job.0 == pid) {
            Some(job) => job,
            None => bail!("you have no job {pid} on this host; `railmpi status` lists them"),
        },
    };
    let report = Lines::default().resolve(&mpiexec::status::ask(job.0)?);
    Ok(line(job) + report.split_once('\n').map_or("", |(_, ranks)| ranks))
}
