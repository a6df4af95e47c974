//! The binary interfaces, and where an installed tree has each.

use anyhow::{Result, bail};

pub struct Abi {
    pub name: &'static str,
    pub include: &'static str,
    /// A folder below `lib` that the linker searches first, since two ABIs have a `libmpi.so`.
    pub first_folder: Option<&'static str>,
    /// Its libraries for C, Fortran and C++.
    pub sonames: [&'static str; 3],
}

pub const ALL: [Abi; 3] = [
    Abi {
        name: "standard",
        include: "include",
        first_folder: None,
        sonames: ["libmpi_abi.so.1", "libmpifort_abi.so.1", "libmpicxx_abi.so.1"],
    },
    Abi {
        name: "mpich",
        include: "include/mpich",
        first_folder: None,
        sonames: ["libmpi.so.12", "libmpifort.so.12", "libmpicxx.so.12"],
    },
    Abi {
        name: "openmpi",
        include: "include/openmpi",
        first_folder: Some("openmpi"),
        sonames: ["libmpi.so.40", "libmpi_mpifh.so.40", "libmpi_cxx.so.40"],
    },
];

impl Abi {
    /// Reads `NAME` or `NAME:VERSION`. It also gives the flags that make `mpi.h` claim that version.
    pub fn parse(text: &str) -> Result<(&'static Self, Vec<String>)> {
        let (name, version) = text.split_once(':').map_or((text, None), |(name, version)| (name, Some(version)));
        let Some(abi) = ALL.iter().find(|abi| abi.name.eq_ignore_ascii_case(name)) else {
            bail!("there is no ABI \"{name}\"; use --abi=standard, --abi=mpich or --abi=openmpi")
        };
        let Some(version) = version else { return Ok((abi, Vec::new())) };
        let numbers: Option<Vec<u32>> =
            version.split('.').map(|part| part.parse().ok().filter(|it| *it < 100)).collect();
        let definitions = match (abi.name, numbers.as_deref()) {
            ("mpich", Some([major, minor, release])) => {
                vec![
                    format!("-DMPICH_NUMVERSION={major}{minor:02}{release:02}300"),
                    format!("-DRAILMPI_MPICH_VERSION={version}"),
                ]
            }
            ("openmpi", Some(numbers @ [_, _, _])) => {
                let parts = ["MAJOR", "MINOR", "RELEASE"].iter().zip(numbers);
                parts.map(|(part, number)| format!("-DOMPI_{part}_VERSION={number}")).collect()
            }
            _ => bail!(
                "--abi={text} names no version of a peer; write it as in --abi=mpich:4.0.2 or --abi=openmpi:4.1.4"
            ),
        };
        Ok((abi, definitions))
    }

    /// What follows each `-l` for the compiler of the variable `CC`, `CXX` or `FC`.
    pub fn libraries(&self, compiler: &str) -> Vec<String> {
        let [c, fortran, cxx] =
            self.sonames.map(|name| name["lib".len()..].split('.').next().unwrap_or_default().to_owned());
        match compiler {
            "FC" => vec![format!("{fortran}_modules"), fortran, c],
            "CXX" => vec![cxx, c],
            _ => vec![c],
        }
    }
}
