//! The programs of a spawn.

use railmpi_mpi::{Info, Result};
use railmpi_runtime::launcher::Command;

use crate::kind::Array;
use crate::kind::pointers::{Address, Argv, Text};

/// What to spawn. Only the root reads it.
pub type Programs<'a> = Box<dyn FnOnce() -> Result<Vec<Command>> + 'a>;

fn command(program: Text, argv: Argv, count: usize, hints: &Info) -> Result<Command> {
    Ok(Command {
        program: program.into_os_string(),
        args: argv.read(usize::MAX)?.into_iter().map(Text::into_os_string).collect(),
        count: count as u32,
        info: hints.iter().map(|(key, value)| (key.into(), value.into())).collect(),
    })
}

pub fn program(name: Address, argv: Argv, count: Result<usize>, hints: Result<Info>) -> Result<Programs<'static>> {
    Ok(Box::new(move || Ok(vec![command(name.text()?, argv, count?, &hints?)?])))
}

pub fn programs<'a>(
    count: Result<usize>,
    names: Array<'a, Text>,
    argvs: Array<'a, Argv>,
    counts: Array<'a, usize>,
    hints: Array<'a, Info>,
) -> Result<Programs<'a>> {
    Ok(Box::new(move || {
        let count = count?;
        // The only way for this array to fail is to be MPI_ARGVS_NULL.
        let argvs = argvs(count).unwrap_or_else(|_| vec![Argv::NONE; count]);
        let rows = names(count)?.into_iter().zip(argvs).zip(counts(count)?).zip(hints(count)?);
        rows.map(|(((name, argv), count), hints)| command(name, argv, count, &hints)).collect()
    }))
}
