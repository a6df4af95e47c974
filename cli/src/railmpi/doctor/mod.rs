//! `railmpi doctor`: what would keep a job from running, or from running well, as one report.

mod host;
mod program;
mod suite;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use host::Host;
use railmpi_benches::{Point, Progress};
use serde::Serialize;

const VERSION: u32 = 1;
/// The seconds that each of its jobs may take.
const LIMIT: &str = "30";
/// The same for the conformance suite, which waits for refusals.
const SUITE_LIMIT: &str = "180";

#[derive(clap::Args)]
pub struct Options {
    /// The hosts to try, as `mpiexec` reaches them [default: this one].
    #[arg(short = 'H', long = "host", value_delimiter = ',', value_name = "HOSTS")]
    hosts: Vec<String>,
    /// Where the report goes.
    #[arg(long, default_value = "railmpi-doctor.json", value_name = "FILE")]
    output: PathBuf,
    /// A program whose libraries to look at. It is not run.
    program: Option<OsString>,
    /// Says that `railmpi doctor` has started this process, and reads its output.
    #[arg(long, hide = true)]
    as_rank: bool,
    /// The transport on which such a process runs the conformance suite.
    #[arg(long, hide = true, requires = "as_rank")]
    suite: Option<String>,
    /// Run the conformance suite on every rail, and not only on adapters.
    #[arg(long)]
    thorough: bool,
}

/// One rail between two hosts.
#[derive(Serialize)]
struct Trial {
    between: [String; 2],
    rail: String,
    points: Result<Vec<Point>, String>,
}

/// The conformance suite on one rail of one host.
#[derive(Serialize)]
struct Conformance {
    host: String,
    rail: String,
    failure: Option<String>,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    railmpi: &'static str,
    program: Option<program::Findings>,
    hosts: Vec<(String, Result<Host, String>)>,
    trials: Vec<Trial>,
    conformance: Vec<Conformance>,
}

/// Runs this command as a job, and gives its output, or what has gone wrong.
fn job(hosts: &[&str], limit: &str, flags: &[&str], command: &[&str]) -> Result<String, String> {
    let me = std::env::current_exe().map_err(|cause| cause.to_string())?;
    let mut job = Command::new(&me);
    job.args(["mpiexec", "--timeout", limit, "-n", &hosts.len().to_string(), "-H", &hosts.join(",")]).args(flags);
    let output =
        job.arg(&me).args(command).arg("--as-rank").stdin(Stdio::null()).output().map_err(|it| it.to_string())?;
    let [output, errors] = [output.status.success().then_some(&output.stdout), Some(&output.stderr)]
        .map(|bytes| bytes.map(|it| String::from_utf8_lossy(it).trim().to_owned()));
    output.ok_or(errors.unwrap_or_default())
}

/// Runs a job that has only this rail.
fn job_on(
    hosts: &[&str],
    limit: &str,
    (transport, port): &(String, String),
    command: &[&str],
) -> Result<String, String> {
    let (chosen, filter) = (format!("self,{transport}"), format!("btl_{transport}_if_include"));
    let mut flags = vec!["--mca", "btl", &chosen];
    if railmpi_mpi::all_params(&railmpi::plugins()).iter().any(|param| param.name == filter) {
        flags.extend(["--mca", &filter, port]);
    }
    job(hosts, limit, &flags, command)
}

fn try_rail(between: [&str; 2], rail @ (transport, port): &(String, String)) -> Trial {
    let output =
        job_on(&between, LIMIT, rail, &["bench", "--only", "latency,bandwidth", "--max-size", "512K", "--time", "5"]);
    let point = |line| Progress::from_line(line).map(|progress| progress.point).map_err(|cause| cause.to_string());
    let points = output.as_deref().map_err(String::clone).and_then(|output| output.lines().map(point).collect());
    Trial { between: between.map(String::from), rail: format!("{transport} {port}"), points }
}

impl Trial {
    fn line(&self) -> String {
        let outcome = match &self.points {
            Ok(points) => {
                let of = |name: &'static str| {
                    points.iter().filter(move |point| point.benchmark == name).map(|point| point.value)
                };
                format!(
                    "{:.2} us, {:.0} MB/s",
                    of("latency").fold(f64::MAX, f64::min),
                    of("bandwidth").fold(0.0, f64::max)
                )
            }
            Err(cause) => format!("FAILS: {}", cause.lines().next().unwrap_or_default()),
        };
        format!("  {} and {}, {}: {outcome}\n", self.between[0], self.between[1], self.rail)
    }
}

impl Report {
    /// Every host is tried with the first, and a lone one with itself.
    fn try_rails(&mut self) {
        let reached: Vec<_> = self.hosts.iter().filter_map(|(name, host)| Some((name, host.as_ref().ok()?))).collect();
        let Some(((first, host), others)) = reached.split_first() else { return };
        for (other, _) in if others.is_empty() { &reached[..] } else { others } {
            let is_meant =
                |(transport, port): &&(String, String)| other == first || (transport != "sm" && port != "lo");
            self.trials.extend(host.rails.iter().filter(is_meant).map(|rail| try_rail([first, other], rail)));
        }
    }

    fn run_suites(&mut self, is_thorough: bool) {
        for (name, host) in self.hosts.iter().filter_map(|(name, host)| Some((name, host.as_ref().ok()?))) {
            for rail @ (transport, port) in host.rails.iter().filter(|rail| is_thorough || host::is_adapter(&rail.0)) {
                let outcome = job_on(&[name], SUITE_LIMIT, rail, &["doctor", "--suite", transport]);
                let failure = outcome.err().as_deref().map(suite::failure);
                self.conformance.push(Conformance { host: name.clone(), rail: format!("{transport} {port}"), failure });
            }
        }
    }

    fn text(&self) -> String {
        let mut text =
            self.program.as_ref().map_or(String::new(), |program| format!("Program\n{program}\n")) + "Hosts\n";
        for (name, host) in &self.hosts {
            text += &match host {
                Ok(host) => format!("  {name}: {host}"),
                Err(cause) => format!("  {name}: FAILS: {}\n", cause.replace('\n', "\n    ")),
            };
        }
        text = text + "\nRails\n" + &self.trials.iter().map(Trial::line).collect::<String>();
        for Conformance { host, rail, failure } in &self.conformance {
            text += &match failure {
                None => format!("  {host}, {rail}: passes the conformance suite\n"),
                Some(cause) => format!("  {host}, {rail}: FAILS the check {}\n", cause.replace('\n', "\n    ")),
            };
        }
        text
    }
}

pub fn run(options: &Options) -> Result<String> {
    if let Some(transport) = &options.suite {
        return suite::run(transport).map(|()| String::new());
    }
    if options.as_rank {
        return Ok(serde_json::to_string(&Host::examine()?)? + "\n");
    }
    let program = options.program.as_deref().map(program::examine).transpose()?;
    let names = if options.hosts.is_empty() { vec!["localhost".into()] } else { options.hosts.clone() };
    ensure!(names.iter().all(|name| !name.is_empty() && !name.contains(':')), "name each host once, with no slots");
    let examine = |name: String| {
        let host = job(&[&name], LIMIT, &[], &["doctor"])
            .and_then(|text| serde_json::from_str(&text).map_err(|it| it.to_string()));
        (name, host)
    };
    let hosts = names.into_iter().map(examine).collect();
    let mut report = Report {
        version: VERSION,
        railmpi: env!("CARGO_PKG_VERSION"),
        program,
        hosts,
        trials: Vec::new(),
        conformance: Vec::new(),
    };
    report.try_rails();
    report.run_suites(options.thorough);
    let file = options.output.display();
    std::fs::write(&options.output, serde_json::to_string_pretty(&report)? + "\n")
        .with_context(|| format!("cannot write {file}"))?;
    Ok(format!("{}\nThe report is in {file}. It has the names and addresses of these hosts.\n", report.text()))
}
