//! Which MPI a program would load, by itself and under railmpi, as the loader tells without running it.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::abi;

#[derive(Serialize)]
pub struct Findings {
    file: PathBuf,
    /// The name and the place of each library of MPI, as it is started without railmpi and with it.
    libraries: [Vec<(String, String)>; 2],
    /// The libraries and symbols that the loader would not find with railmpi.
    missing: Vec<String>,
}

fn libraries(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing.lines().filter_map(|line| {
        let (name, rest) = line.trim().split_once(" (0x").map_or((line.trim(), ""), |(start, _)| (start, start));
        // One that has been redirected may be listed by its path alone.
        name.split_once(" => ").or_else(|| Some((rest.rsplit_once('/')?.1, rest)))
    })
}

pub fn examine(program: &OsStr) -> Result<Findings> {
    let on_path =
        std::env::var_os("PATH").into_iter().flat_map(|path| std::env::split_paths(&path).collect::<Vec<_>>());
    let mut places = [Path::new(".").into()].into_iter().chain(on_path).map(|folder: PathBuf| folder.join(program));
    let file =
        places.find(|file| file.is_file()).with_context(|| format!("there is no program {}", program.display()))?;
    let list = |variables| {
        let output = Command::new("ldd").arg("-r").arg(&file).envs(variables).output().context("cannot run ldd")?;
        anyhow::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let listings = [list(Vec::new())?, list(crate::mpiexec::redirection(program, &|name| std::env::var_os(name)))?];
    let symbols = listings[1].lines().filter_map(|line| line.strip_prefix("undefined symbol: ")?.split('\t').next());
    let absent = libraries(&listings[1]).filter(|(_, place)| *place == "not found").map(|(name, _)| name);
    let of_mpi = |listing: &String| {
        let all = libraries(listing).map(|(name, place)| (name.rsplit('/').next().unwrap_or(name), place));
        all.filter(|(name, _)| name.starts_with("libmpi")).map(|(name, place)| (name.into(), place.into())).collect()
    };
    Ok(Findings {
        missing: absent.chain(symbols).map(String::from).collect(),
        libraries: listings.each_ref().map(of_mpi),
        file,
    })
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([alone, ours], file) = (&self.libraries, self.file.display());
        if ours.is_empty() {
            return writeln!(
                f,
                "  {file} names no library of MPI: it is a script, opens one later, or has one built in"
            );
        }
        for (how, libraries) in [("started by itself", alone), ("under mpiexec or `railmpi run`", ours)] {
            writeln!(f, "  {file}, {how}, loads")?;
            libraries.iter().try_for_each(|(name, place)| writeln!(f, "    {name}: {place}"))?;
        }
        let has = |soname: &str| ours.iter().any(|(name, _)| name.replace("libmpich.", "libmpi.") == soname);
        match &abi::ALL.iter().filter(|abi| has(abi.sonames[0])).map(|abi| abi.name).collect::<Vec<_>>()[..] {
            [] => writeln!(f, "  FAILS: railmpi cannot stand in for that MPI; build the program again")?,
            [only] => writeln!(f, "  It has the ABI {only}.")?,
            several => writeln!(f, "  FAILS: it has the ABIs {}; build all its parts for one", several.join(" and "))?,
        }
        if self.missing.is_empty() { Ok(()) } else { writeln!(f, "  FAILS: it would lack {}", self.missing.join(", ")) }
    }
}
