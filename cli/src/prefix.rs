//! Finds the installed tree from the running executable, so that the tree can be moved.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The folder that holds `bin`, `include` and `lib`.
pub fn find() -> Result<PathBuf> {
    let executable = std::env::current_exe().context("cannot find this program's own file; is /proc mounted?")?;
    Ok(executable.ancestors().nth(2).unwrap_or("/".as_ref()).to_owned())
}
