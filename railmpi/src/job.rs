//! Joins a job, runs the program's part in it, and leaves.

use std::sync::Arc;
use std::time::Duration;

use railmpi_btl_api::Settings;
use railmpi_mpi::{self as mpi, Class, Mpi, Options, all_params};

use crate::{Comm, Error, InterComm, Plugin, Result, plugins};

/// Runs `program` as this process's rank of a job, and gives it the communicator of all ranks.
///
/// After `Ok` it waits for the other ranks and leaves the job; communicators must not be used from then on. After an
/// error it returns at once, since the others may be waiting for this rank: let the process exit, and the launcher
/// ends them. Under a launcher a process can call this only once.
pub fn run<T, E: From<Error>>(program: impl FnOnce(&Comm) -> Result<T, E>) -> Result<T, E> {
    Builder::new().run(program)
}

/// A job with further transports, or with parameters set by the program.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) plugins: Vec<Plugin>,
    params: Vec<(String, String)>,
    pub(crate) test_limit: Duration,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The transports of this build, with the parameters that the user has given.
    pub fn new() -> Self {
        Self { plugins: plugins(), params: Vec::new(), test_limit: Duration::from_secs(30) }
    }

    /// Adds a transport.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugins.push(plugin);
        self
    }

    /// Sets a parameter, whatever the user has given for it. `railmpi info` lists them.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// Sets the time after which [`Builder::test`] takes a rank for stuck. It is 30 seconds otherwise.
    pub fn test_limit(mut self, limit: Duration) -> Self {
        self.test_limit = limit;
        self
    }

    /// Does what [`run`] does.
    pub fn run<T, E: From<Error>>(self, program: impl FnOnce(&Comm) -> Result<T, E>) -> Result<T, E> {
        let options = Options::from_environment(self.plugins.clone()).map_err(Error::of)?;
        take_part(&self.start(options)?, program)
    }

    pub(crate) fn start(&self, mut options: Options) -> Result<Arc<Mpi>> {
        self.apply_params(&mut options.settings)?;
        options.reads_notes = crate::scalars::IS_CHECKED;
        // The closures of operators are `Send` and `Sync`.
        Mpi::start(options).inspect(|mpi| mpi.allow_callbacks_anywhere()).map_err(Error::of)
    }

    fn apply_params(&self, settings: &mut Settings) -> Result<()> {
        let known = all_params(&self.plugins);
        self.params.iter().try_for_each(|(name, value)| {
            let unknown = || Error::new(Class::Arg, format_args!("no parameter is called {name}; see `railmpi info`"));
            let param = known.iter().find(|it| it.name == name || it.aliases.contains(&name.as_str()));
            settings.set(param.ok_or_else(unknown)?, value).map_err(|cause| Error::new(Class::Arg, cause))
        })
    }
}

pub(crate) fn take_part<T, E: From<Error>>(
    mpi: &Arc<Mpi>,
    program: impl FnOnce(&Comm) -> Result<T, E>,
) -> Result<T, E> {
    // Unless all goes well the rails stay open, so that peers learn of the failure from the launcher, with its cause.
    let kept = std::mem::ManuallyDrop::new(Arc::clone(mpi));
    let mut world = Comm::new(mpi::Comm::world(mpi));
    if world.rank() == 0 && mpi.wanted_tools().iter().any(Option::is_some) {
        railmpi_runtime::tell(
            "the profile and the check see calls of the C interface, and so none of the crate `railmpi`",
        );
    }
    // A parent waits in its spawn until this is done, whether or not the program asks for it.
    world.parent = world.raw.connect_to_parent().map_err(Error::of)?.map(|raw| Box::new(InterComm(Comm::new(raw))));
    let output = program(&world)?;
    // An attribute may use the job when it is dropped.
    drop(std::mem::take(&mut world.attributes));
    std::mem::ManuallyDrop::into_inner(kept).shut_down().map_err(Error::of)?;
    Ok(output)
}
