//! Compiles programs, and runs commands with a time limit in a network namespace that has only loopback.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

const LIMIT_SECONDS: &str = "900";
/// That of one launch of a case. Other tests share the cores, and ranks that wait for each other then take many times as long.
const CASE_SECONDS: &str = "240";

pub const SM: &[(&str, &str)] = &[];
pub const TCP: &[(&str, &str)] = &[("RAILMPI_BTL", "self,tcp")];

pub fn installed(file: &str) -> PathBuf {
    let prefix = std::env::var_os("TEST_PREFIX").expect("these tests need an installed tree: run `cargo xtask test`");
    Path::new(&prefix).join(file)
}

pub fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// What a run has printed that has succeeded and has had nothing to complain of.
    #[track_caller]
    pub fn clean(self) -> String {
        assert!(
            self.code == Some(0) && self.stderr.is_empty(),
            "status {:?}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Checks that a run has failed, and has said all of this.
    #[track_caller]
    pub fn failed_saying(&self, phrases: &[&str]) {
        assert!(self.code != Some(0) && phrases.iter().all(|phrase| self.stderr.contains(phrase)), "{self:#?}");
    }
}

/// Runs a shell command line, with the installed commands and the rigs on its path.
pub fn run(environment: &[(&str, &str)], line: &str) -> Outcome {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([installed("bin"), source("rigs")].into_iter().chain(std::env::split_paths(&path)));
    let mut command = Command::new("timeout");
    command.args(["-k", "5", LIMIT_SECONDS, "unshare", "--map-root-user", "--net", "bash", "-c"]);
    command.arg(format!("ip link set lo up && {line}")).env("PATH", path.unwrap());
    command.env("CASE_TIMEOUT", CASE_SECONDS).envs(environment.iter().copied());
    let output = command.stdin(Stdio::null()).output().expect("timeout and unshare are installed");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A compiled program of `programs/`. It displays as its path.
pub struct Program(TempDir);

impl Program {
    pub fn new(name: &str) -> Self {
        Self::with_flags(name, "")
    }

    pub fn with_flags(name: &str, flags: &str) -> Self {
        let program = Self(TempDir::new().unwrap());
        let (file, cases) = (source(&format!("programs/{name}.c")), source("cases"));
        run(&[], &format!("mpicc -O1 -g -pthread {flags} -I'{}' -o {program} '{}'", cases.display(), file.display()))
            .clean();
        program
    }
}

impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "'{}'", self.0.path().join("program").display())
    }
}
