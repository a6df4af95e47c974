//! The environment variables through which our `mpiexec` speaks to its ranks. Their double underscore keeps them
//! apart from parameters.

/// Followed by a parameter's name: the value given with `--mca`.
pub const MCA_PREFIX: &str = "RAILMPI__MCA_";
/// The job's name, which is also that of its key-value space.
pub const JOB: &str = "RAILMPI__JOB";
/// `TOTAL,OWN`: the cores that this host's ranks may use together, and the size of this rank's affinity mask.
pub const CORES: &str = "RAILMPI__CORES";
/// How many ranks run the same program of the command line, or of the spawn, as this one.
pub const PROGRAM_SIZE: &str = "RAILMPI__PROGRAM_SIZE";
/// The descriptor of the board for hang reports.
pub const BOARD_FD: &str = "RAILMPI__BOARD_FD";
/// The abstract socket of the rank's agent, for when a wrapper has closed `PMI_FD`. It begins with the agent's pid.
pub const AGENT: &str = "RAILMPI__AGENT";
/// The port of the job that spawned this one through PMIx.
pub const PARENT_PORT: &str = "RAILMPI__PARENT_PORT";
/// Tells `mpiexec` to start nothing, and to serve its parent on standard input.
pub const SERVE_PARENT: &str = "RAILMPI__SERVE_PARENT";

/// The folder in which ranks keep their profiles so far, for a job that does not reach its end.
pub const PROFILE_FOLDER: &str = "RAILMPI__PROFILE_FOLDER";

/// The value of a variable, if it is set and well formed.
pub(crate) fn parsed<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.trim().parse().ok()
}
