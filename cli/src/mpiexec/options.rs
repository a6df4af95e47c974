//! The command line. It is parsed by hand, as no library takes one-dash words, two-value flags and `:` lists.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use railmpi_runtime::variables::MCA_PREFIX;

use super::binding::{Policy, Unit};
use super::handover::Launcher;
use super::hostlist::{self, Host};

pub type Variables = Vec<(OsString, OsString)>;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub name: OsString,
    pub args: Vec<OsString>,
    pub count: Option<u32>,
    pub env: Variables,
    pub wdir: Option<PathBuf>,
    pub path: Option<OsString>,
    /// What relative names start from, if not our own directory.
    pub base: PathBuf,
}

#[derive(Debug, Default)]
pub struct Options {
    pub env: Variables,
    /// Variables that other hosts get from our own environment.
    pub exported: Vec<OsString>,
    pub binding: Policy,
    pub report_bindings: bool,
    pub tag_output: bool,
    /// The rank that gets standard input. No rank has the highest number.
    pub stdin: u32,
    pub timeout: Option<Duration>,
    pub universe: Option<u32>,
    pub hosts: Vec<Host>,
    pub per_host: Option<u32>,
    pub launcher: Option<Launcher>,
    pub remote_shell: Option<OsString>,
}

pub enum Request {
    Help,
    Version,
    Run(Box<Options>, Vec<Program>),
}

struct Parser {
    args: std::vec::IntoIter<OsString>,
    /// The flag as it was typed, and the value that `=` attached to it.
    flag: String,
    attached: Option<OsString>,
    options: Options,
    program: Program,
}

fn split_assignment(text: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}

pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Request> {
    let (flag, attached, options, program) = Default::default();
    let mut parser = Parser { args: Vec::from_iter(args).into_iter(), flag, attached, options, program };
    let mut programs = Vec::new();
    while let Some(mut word) = parser.args.next() {
        if word == "--" {
            word = parser.args.next().context("no program follows --")?;
        } else if word.as_bytes().starts_with(b"-") {
            let (flag, attached) = split_assignment(&word);
            (parser.flag, parser.attached) = (flag.to_string_lossy().into(), attached);
            match parser.flag.clone().trim_start_matches('-') {
                "h" | "help" => return Ok(Request::Help),
                "V" | "version" | "info" => return Ok(Request::Version),
                name => parser.apply(name).with_context(|| parser.flag.clone())?,
            }
            continue;
        }
        let args = parser.args.by_ref().take_while(|arg| arg != ":").collect();
        programs.push(Program { name: word, args, ..std::mem::take(&mut parser.program) });
    }
    ensure!(!programs.is_empty() && parser.program.count.is_none(), "name a program, as in `mpiexec -n 2 ./app`");
    // A directory that only the first program names is the whole job's.
    let wdir = programs[0].wdir.clone();
    for program in &mut programs {
        program.wdir = program.wdir.take().or(wdir.clone());
    }
    let mut options = parser.options;
    let from_environment = || seconds(&std::env::var("MPIEXEC_TIMEOUT").ok()?).ok();
    options.timeout = options.timeout.or_else(from_environment).filter(|limit| !limit.is_zero());
    options.universe = options.universe.or_else(|| std::env::var("MPIEXEC_UNIVERSE_SIZE").ok()?.parse().ok());
    Ok(Request::Run(Box::new(options), programs))
}

pub fn count(text: &str) -> Result<u32> {
    let count = text.parse().ok().filter(|count| (1..=1 << 24).contains(count));
    count.ok_or_else(|| anyhow!("expected a positive whole number, but found \"{text}\""))
}

fn seconds(text: &str) -> Result<Duration> {
    let time = text.parse().ok().filter(|time| *time < 1e9).and_then(|time| Duration::try_from_secs_f64(time).ok());
    time.ok_or_else(|| anyhow!("expected a number of seconds, but found \"{text}\""))
}

impl Parser {
    fn value(&mut self) -> Result<OsString> {
        self.attached.take().or_else(|| self.args.next()).context("a value is missing")
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.value()?.to_string_lossy().into())
    }

    /// `NAME VALUE` or `NAME=VALUE`.
    fn assignment(&mut self) -> Result<(OsString, OsString)> {
        let (name, value) = split_assignment(&self.value()?);
        Ok((name, value.map_or_else(|| self.value(), Ok)?))
    }

    fn apply(&mut self, name: &str) -> Result<()> {
        match name {
            "n" | "np" | "c" => self.program.count = Some(count(&self.text()?)?),
            "wdir" | "wd" | "gwdir" => self.program.wdir = Some(self.value()?.into()),
            "path" | "gpath" => self.program.path = Some(self.value()?),
            "env" => self.assignment().map(|variable| self.program.env.push(variable))?,
            "genv" => self.assignment().map(|variable| self.options.env.push(variable))?,
            "x" => match split_assignment(&self.value()?) {
                (name, Some(value)) => self.options.env.push((name, value)),
                (name, None) => self.options.exported.push(name),
            },
            "genvlist" | "envlist" => {
                self.text().map(|list| self.options.exported.extend(list.split(',').map(Into::into)))?
            }
            "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" => {
                let (name, value) = self.assignment()?;
                let name = name.to_string_lossy().to_ascii_lowercase();
                if name.ends_with("_rsh_agent") || name == "plm_ssh_agent" {
                    self.options.remote_shell = Some(value);
                } else {
                    self.options.env.push((format!("{MCA_PREFIX}{name}").into(), value));
                }
            }
            "bind-to" => self.options.binding.bind_to = Some(Unit::parse(&self.text()?)?),
            "map-by" => {
                self.options.per_host =
                    self.text().and_then(|text| self.options.binding.map(&text))?.or(self.options.per_host)
            }
            "cpus-per-proc" | "cpus-per-rank" => self.options.binding.width = Some(count(&self.text()?)?),
            "use-hwthread-cpus" => self.options.binding.hardware_threads = true,
            "report-bindings" => self.options.report_bindings = true,
            "tag-output" | "l" | "prepend-rank" => self.options.tag_output = true,
            "stdin" => {
                let text = self.text()?;
                self.options.stdin =
                    if text == "none" { u32::MAX } else { text.parse().context("expected a rank or none")? };
            }
            "timeout" => self.options.timeout = Some(seconds(&self.text()?)?),
            "usize" => self.options.universe = Some(count(&self.text()?)?),
            "N" | "ppn" | "npernode" | "perhost" => self.options.per_host = Some(count(&self.text()?)?),
            "pernode" => self.options.per_host = Some(1),
            "H" | "host" | "hosts" => hostlist::add_list(&self.text()?, &mut self.options.hosts)?,
            "f" | "hostfile" | "machinefile" => hostlist::add_file(self.value()?.as_ref(), &mut self.options.hosts)?,
            "launcher" | "bootstrap" => self.options.launcher = Launcher::parse(&self.text()?)?,
            "launcher-exec" | "bootstrap-exec" => self.options.remote_shell = Some(self.value()?),
            // What these ask of other launchers is always so here.
            "allow-run-as-root" | "oversubscribe" | "genvall" | "envall" | "q" | "quiet" | "print-all-exitcodes" => {}
            "prefix" | "rank-by" => drop(self.value()?),
            _ => {
                let documented = super::documented_flags();
                let nearest = documented.min_by_key(|flag| strsim::osa_distance(name, flag.trim_start_matches('-')));
                bail!("there is no such option; did you mean {}? See --help", nearest.unwrap_or_default());
            }
        }
        ensure!(self.attached.is_none(), "it takes no value");
        Ok(())
    }
}
