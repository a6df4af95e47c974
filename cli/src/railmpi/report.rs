//! `railmpi report`: what a rank has printed by this command, which knows source lines. It goes to standard error.

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::Result;
use railmpi_report::{Lines, present};

#[derive(clap::Subcommand)]
pub enum Kind {
    /// The text on standard input.
    Text,
    /// The records on standard input.
    Profile { files: Vec<PathBuf> },
}

pub fn run(kind: &Kind) -> Result<String> {
    let input = || {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    };
    let text = match kind {
        Kind::Text => Lines::default().resolve(&String::from_utf8_lossy(&input()?)),
        Kind::Profile { files } => present(&mut input()?, files)?,
    };
    // In one write it stays whole among the output of other ranks.
    std::io::stderr().write_all(text.as_bytes())?;
    Ok(String::new())
}
