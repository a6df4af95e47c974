//! The profile of a job that does not reach `MPI_Finalize`. Its ranks keep their records so far in a folder.

use std::path::{Path, PathBuf};

use anyhow::Result;
use railmpi_runtime::variables::{MCA_PREFIX, PROFILE_FOLDER};

use super::console::say;
use super::options::Program;

pub struct Rescue {
    folder: PathBuf,
    files: Vec<String>,
}

impl Rescue {
    /// Makes the folder if a profile has been asked for. Other hosts are likeliest to see the working directory.
    pub fn prepare(programs: &mut [Program]) -> Option<Self> {
        let given = programs.first()?.app.env.iter().rfind(|(name, _)| *name == *format!("{MCA_PREFIX}mpi_profile"));
        let wanted = given.map(|(_, value)| value.clone()).or_else(|| std::env::var_os("RAILMPI_MPI_PROFILE"));
        let wanted = wanted?.into_string().ok().filter(|wanted| !["", "off"].contains(&&**wanted))?;
        let name = format!(".railmpi-profile-{}", hex::encode(super::tree::random::<6>()));
        let make = |place: PathBuf| std::fs::create_dir(place.join(&name)).ok().map(|()| place.join(&name));
        let Some(folder) = std::env::current_dir().into_iter().chain([std::env::temp_dir()]).find_map(make) else {
            say(format_args!("there is no directory to write to, so only a job that ends well gets its profile"));
            return None;
        };
        programs.iter_mut().for_each(|program| program.app.env.push((PROFILE_FOLDER.into(), folder.clone().into())));
        Some(Self { folder, files: wanted.split(',').filter(|word| word.contains('.')).map(String::from).collect() })
    }

    fn present(&self) -> Result<()> {
        let files = std::fs::read_dir(&self.folder)?.filter_map(|entry| Some(entry.ok()?.path()));
        let mut records = files
            .filter(|file| Path::extension(file).is_none())
            .map(std::fs::read)
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        if !records.is_empty() {
            eprint!("{}", railmpi_report::present(&mut records, &self.files)?);
        }
        Ok(())
    }
}

/// A rank that finalizes takes its record away.
impl Drop for Rescue {
    fn drop(&mut self) {
        self.present().unwrap_or_else(|cause| say(format_args!("cannot report the profile: {cause:#}")));
        _ = std::fs::remove_dir_all(&self.folder);
    }
}
