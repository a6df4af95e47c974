//! The manual pages and shell completions, made from the definitions of the commands.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;
use clap_mangen::roff::{Roff, roman};

use crate::mpiexec;

/// `mpiexec` has flags that clap cannot describe, so its page is its help text.
fn mpiexec_page() -> String {
    let mut page = Roff::new();
    page.control("TH", ["MPIEXEC", "1"]).control("SH", ["NAME"]).text([roman("mpiexec - starts an MPI job")]);
    page.control("SH", ["DESCRIPTION"]).control("nf", []).text([roman(mpiexec::HELP)]).render()
}

/// Writes them below a tree's `share` folder.
pub fn write(mut command: clap::Command, share: &Path) -> Result<String> {
    let folder = |name: &str| {
        let path = share.join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display())).map(|()| path)
    };
    let pages = folder("man/man1")?;
    clap_mangen::generate_to(command.clone(), &pages)?;
    fs::write(pages.join("mpiexec.1"), mpiexec_page())?;
    let bash = folder("bash-completion/completions")?;
    let flags: Vec<&str> = mpiexec::documented_flags().collect();
    fs::write(bash.join("mpiexec"), format!("complete -o default -W '{}' mpiexec mpirun\n", flags.join(" ")))?;
    let others = [(Shell::Zsh, folder("zsh/site-functions")?), (Shell::Fish, folder("fish/vendor_completions.d")?)];
    for (shell, place) in [(Shell::Bash, bash)].into_iter().chain(others) {
        clap_complete::generate_to(shell, &mut command, "railmpi", place)?;
    }
    Ok(String::new())
}
