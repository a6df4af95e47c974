//! Finds the values of parameters.
//!
//! From weakest to strongest: Open MPI's file, ours, those in `RAILMPI_PARAM_FILES`, `OMPI_MCA_name`,
//! `RAILMPI_NAME`, and `mpiexec --mca`.

mod file;
mod selection;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use file::{Assignment, parse_file};
use railmpi_btl_api::{Error, Kind, Param, Settings};
pub use selection::Selection;

use crate::variables::MCA_PREFIX;

/// What follows `RAILMPI_` in variables that are not parameters.
const NOT_PARAMETERS: [&str; 4] = ["CC", "CXX", "FC", "PARAM_FILES"];
/// Parts of Open MPI whose names are one slip away from ours.
const LOOKALIKES: [&str; 7] = ["bml", "mtl", "pml", "oob", "opal", "ompi", "ptl"];

/// Open MPI's engines that do not use its transports, so that `btl` says nothing about the network.
const PMLS_WITHOUT_BTL: [&str; 4] = ["ucx", "yalla", "cm", "^ob1"];

/// For whom a setting was written, which decides what is forgiven.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Audience {
    Ours,
    OpenMpi,
    Either,
}

/// Reads the parameter files and the environment.
///
/// # Errors
/// A file cannot be read or understood, or a value does not suit its parameter.
pub fn load(known: &[&'static Param], warn: &mut dyn FnMut(&str)) -> Result<Settings, Error> {
    let relevant = |name: &str| name == "HOME" || name.starts_with("RAILMPI_") || name.starts_with("OMPI_MCA_");
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok().filter(|name| relevant(name))?, value.to_string_lossy().into_owned()))
    });
    Loader::new(known, warn).load(&variables.collect::<Vec<_>>())
}

struct Loader<'a> {
    known: &'a [&'static Param],
    warn: &'a mut dyn FnMut(&str),
    settings: Settings,
    /// One of [`PMLS_WITHOUT_BTL`], if it has been chosen.
    pml_without_btl: Option<&'static str>,
    /// The parameter `btl`, if it was last set in words that may have been meant for Open MPI.
    foreign_btl: Option<&'static Param>,
}

impl<'a> Loader<'a> {
    fn new(known: &'a [&'static Param], warn: &'a mut dyn FnMut(&str)) -> Self {
        Self { known, warn, settings: Settings::default(), pml_without_btl: None, foreign_btl: None }
    }

    fn load(mut self, variables: &[(String, String)]) -> Result<Settings, Error> {
        let variable = |wanted| variables.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        if let Some(home) = variable("HOME").map(PathBuf::from) {
            for (file, audience) in
                [(".openmpi/mca-params.conf", Audience::OpenMpi), (".railmpi/params.conf", Audience::Ours)]
            {
                let path = home.join(file);
                match std::fs::read(&path) {
                    Ok(bytes) => self.apply_file(&path, &bytes, audience)?,
                    // A home that is missing or closed to us is common on compute nodes.
                    Err(error) if error.kind() == ErrorKind::NotFound || !path.exists() => {}
                    Err(error) => return Err(Error::os(format_args!("read {}", path.display()), error)),
                }
            }
        }
        let listed = variable("RAILMPI_PARAM_FILES").into_iter().flat_map(|list| list.split([':', ',']));
        for path in listed.map(str::trim).filter(|path| !path.is_empty()) {
            let unreadable = |error| Error::os(format_args!("read {path}, named in RAILMPI_PARAM_FILES"), error);
            self.apply_file(Path::new(path), &std::fs::read(path).map_err(unreadable)?, Audience::Ours)?;
        }
        for (prefix, audience) in
            [("OMPI_MCA_", Audience::OpenMpi), ("RAILMPI_", Audience::Ours), (MCA_PREFIX, Audience::Either)]
        {
            for (variable, value) in variables {
                let Some(name) = variable.strip_prefix(prefix) else { continue };
                if !name.starts_with('_') && !NOT_PARAMETERS.contains(&name) {
                    let place = if audience == Audience::Either { "--mca" } else { variable };
                    self.apply(place, &name.to_ascii_lowercase(), value, audience)?;
                }
            }
        }
        // We have `cm` too, so beside it a list that names a network is meant for us.
        let names_network = |list: Selection| ["ofi", "tcp", "verbs"].iter().any(|name| list.names(name));
        if let Some((btl, pml)) = self.foreign_btl.zip(self.pml_without_btl)
            && !(pml == "cm" && Selection::parse(&self.settings.text(btl)).is_ok_and(names_network))
        {
            self.settings.set(btl, btl.default).expect("a default suits its parameter");
        }
        Ok(self.settings)
    }

    fn apply_file(&mut self, path: &Path, bytes: &[u8], audience: Audience) -> Result<(), Error> {
        for (line, assignment) in parse_file(bytes) {
            let place = format!("{}:{line}", path.display());
            match assignment {
                Ok(Assignment { name, value }) => self.apply(&place, &name, &value, audience)?,
                // Open MPI's files may hold lines such as `-x NAME`.
                Err(_) if audience == Audience::OpenMpi => {}
                Err(error) => return Err(Error::new(format!("{place}: {error}"))),
            }
        }
        Ok(())
    }

    fn apply(&mut self, place: &str, name: &str, value: &str, audience: Audience) -> Result<(), Error> {
        let param = self.known.iter().copied().find(|param| param.name == name || param.aliases.contains(&name));
        if name == "pml" && audience != Audience::Ours {
            let is_ours = param.is_some_and(|param| param.kind.normalize(value).is_ok());
            let first = value.split(',').next().unwrap_or(value).trim().to_ascii_lowercase();
            self.pml_without_btl = PMLS_WITHOUT_BTL.into_iter().find(|pml| *pml == first);
            if !is_ours {
                return Ok(());
            }
        }
        let Some(param) = param else {
            self.unknown(place, name, audience);
            return Ok(());
        };
        if param.name == "btl" {
            self.foreign_btl = (audience != Audience::Ours).then_some(param);
        }
        // `NAME=` is how a shell user takes a setting back.
        let value = if value.trim().is_empty() && param.kind != Kind::Text { param.default } else { value };
        let Err(bad) = self.settings.set(param, value) else { return Ok(()) };
        match (param.kind, audience) {
            (Kind::Choice(_), Audience::OpenMpi) => {}
            // Open MPI numbers its choices.
            (Kind::Choice(_), Audience::Either) if param.name != name || value.parse::<i32>().is_ok() => {
                (self.warn)(&format!("{place}: {bad}; it is ignored"));
            }
            _ => return Err(Error::new(format!("{place}: {bad}"))),
        }
        Ok(())
    }

    fn unknown(&mut self, place: &str, name: &str, audience: Audience) {
        if audience == Audience::OpenMpi {
            return;
        }
        let nearest = self.known.iter().map(|param| (strsim::osa_distance(name, param.name), param.name)).min();
        let foreign = audience != Audience::Ours && LOOKALIKES.contains(&name.split('_').next().unwrap_or(name));
        let slip = !foreign && nearest.is_some_and(|(distance, _)| distance <= if name.len() < 8 { 1 } else { 2 });
        if slip || audience == Audience::Ours {
            let abridged = self.known.iter().map(|param| param.name).find(|ours| ours.ends_with(&format!("_{name}")));
            let meant = nearest.filter(|_| slip).map(|(_, nearest)| nearest).or(abridged);
            let hint = meant.map_or("; `railmpi info` lists them".into(), |meant| format!("; did you mean {meant}?"));
            (self.warn)(&format!("{place}: there is no parameter {name}{hint}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static BTL: Param = Param::new("btl", Kind::Text, "", "");
    static LIMIT: Param = Param::new("btl_tcp_eager_limit", Kind::Number(1, 1 << 20), "4", "");
    static STYLE: Param = Param::new("style", Kind::Choice(&["auto", "ring"]), "auto", "");

    fn load(variables: &[(&str, &str)]) -> (Result<Settings, Error>, Vec<String>) {
        let variables: Vec<_> = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut warnings = Vec::new();
        let warn = &mut |text: &str| warnings.push(text.to_owned());
        let loaded = Loader::new(&[&BTL, &LIMIT, &STYLE], warn).load(&variables);
        (loaded, warnings)
    }

    #[test]
    fn each_source_beats_the_one_before() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "btl = 3\n").unwrap();
        let path = file.path().to_str().unwrap();
        let all =
            [("RAILMPI__MCA_btl", "0"), ("RAILMPI_BTL", "1"), ("OMPI_MCA_btl", "2"), ("RAILMPI_PARAM_FILES", path)];
        for first in 0..4 {
            assert_eq!(load(&all[first..]).0.unwrap().text(&BTL), first.to_string());
        }
    }

    #[test]
    fn what_only_open_mpi_knows_is_silent() {
        let (loaded, warnings) = load(&[
            ("OMPI_MCA_btl_tcp_eager_limi", "1"),
            ("OMPI_MCA_style", "bruck"),
            ("RAILMPI__MCA_pml", "ob1"),
            ("RAILMPI__MCA_mtl", "^psm2"),
            ("RAILMPI_CC", "clang"),
        ]);
        assert_eq!((loaded.unwrap().text(&STYLE), warnings), ("auto".into(), vec![]));
    }

    #[test]
    fn a_misspelt_name_gets_its_nearest_match() {
        for name in ["RAILMPI_TCP_EAGER_LIMIT", "RAILMPI__MCA_btl_tcp_eagre_limit"] {
            assert!(load(&[(name, "1")]).1[0].ends_with("did you mean btl_tcp_eager_limit?"));
        }
    }

    #[test]
    fn a_name_that_is_near_none_gets_no_suggestion() {
        assert!(!load(&[("RAILMPI_FROBNICATE", "1")]).1[0].contains("did you mean"));
    }

    #[test]
    fn open_mpi_s_transports_do_not_count_beside_a_pml_that_has_none() {
        let btl = |pml, name| load(&[("OMPI_MCA_pml", pml), (name, "^vader,tcp")]).0.unwrap().text(&BTL);
        assert_eq!([btl("ucx", "OMPI_MCA_btl"), btl("cm", "OMPI_MCA_btl")], [""; 2]);
        assert_eq!(load(&[("OMPI_MCA_pml", "cm"), ("OMPI_MCA_btl", "self,ofi")]).0.unwrap().text(&BTL), "self,ofi");
        assert_eq!([btl("ob1", "OMPI_MCA_btl"), btl("ucx", "RAILMPI_BTL")], ["^vader,tcp"; 2]);
    }

    #[test]
    fn a_bad_value_in_a_file_names_its_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# tuning\nstyle = star\n").unwrap();
        let path = file.path().to_str().unwrap();
        let error = load(&[("RAILMPI_PARAM_FILES", path)]).0.unwrap_err().to_string();
        assert!(error.starts_with(&format!("{path}:2: parameter style")), "{error}");
    }
}
