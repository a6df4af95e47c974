//! `railmpi bench`: finds ranks to measure on, and shows and saves the results.
//!
//! A process can join only one job, and a job has one transport for each pair. So without a launcher this starts one
//! job for each transport, whose rank 0 prints its points a line at a time.

use std::io::{BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use railmpi_benches::{BENCHMARKS, Plan, Point, Progress, Run, comparison, plot, table};
use railmpi_btl_api::Kind;

const BAR: usize = 30;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    saved: Option<Saved>,
    /// The transports, each in a job of its own [default: sm,tcp]. Under a launcher, the ones that the job may use.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    btl: Vec<String>,
    /// The number of ranks to start, where no launcher has.
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    ranks: u32,
    /// The benchmarks [default: all].
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = benchmark_names())]
    only: Vec<String>,
    /// The largest message. Sizes begin at 8 bytes, and grow fourfold.
    #[arg(long, default_value = "2M", value_name = "BYTES", value_parser = size)]
    max_size: usize,
    /// The rough time for each point.
    #[arg(long, default_value_t = 40, value_name = "MS")]
    time: u64,
    #[command(flatten)]
    files: Files,
    /// Says that `railmpi bench` has started this rank, and reads its output.
    #[arg(long, hide = true)]
    as_rank: bool,
}

#[derive(clap::Subcommand)]
enum Saved {
    /// Shows a run that --json has saved, or converts it.
    Show {
        run: PathBuf,
        #[command(flatten)]
        files: Files,
    },
    /// Compares two runs that --json has saved.
    Compare { old: PathBuf, new: PathBuf },
}

#[derive(clap::Args)]
struct Files {
    /// Saves the run, for `show` and `compare`.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Writes one line for each point.
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Draws a plot.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// The benchmarks in the plot.
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_value = "latency,bandwidth")]
    #[arg(value_parser = benchmark_names(), hide_possible_values = true)]
    plot: Vec<String>,
}

fn benchmark_names() -> PossibleValuesParser {
    BENCHMARKS.iter().map(|benchmark| benchmark.name).into()
}

fn size(text: &str) -> Result<usize, String> {
    Kind::Number(8, 1 << 30).normalize(text)?.parse().map_err(|_| "a number of bytes is expected".into())
}

pub fn run(options: &Options) -> Result<String> {
    match &options.saved {
        Some(Saved::Show { run, files }) => files.present(&read(run)?),
        Some(Saved::Compare { old, new }) => {
            comparison(&read(old)?, &read(new)?).context("the runs have no measurement in common")
        }
        None => options.measure()?.map_or(Ok(String::new()), |run| options.files.present(&run)),
    }
}

fn read(path: &Path) -> Result<Run> {
    let run = std::fs::read_to_string(path).map_err(Into::into).and_then(|text| Run::from_json(&text));
    run.with_context(|| format!("cannot read a run from {}", path.display()))
}

impl Options {
    /// The run, in the one process that shows it.
    fn measure(&self) -> Result<Option<Run>> {
        let plan = Plan { only: self.only.clone(), max_size: self.max_size, time: Duration::from_millis(self.time) };
        let (mut builder, mut points) = (railmpi::Builder::new(), Vec::new());
        if !self.btl.is_empty() && !self.as_rank {
            builder = builder.param("btl", &format!("self,{}", self.btl.join(",")));
        }
        let (rank, size) = builder.run(|world| {
            match world.size() {
                1 => {}
                _ if self.as_rank => plan.measure(world, |progress| println!("{}", progress.to_line()))?,
                _ => plan.measure(world, |progress| points.push(note(progress)))?,
            }
            anyhow::Ok((world.rank(), world.size()))
        })?;
        if size > 1 {
            return Ok((rank == 0 && !self.as_rank).then(|| Run::new(size, points)));
        }
        ensure!(!self.as_rank, "a rank cannot find the others of its job");
        if cfg!(debug_assertions) {
            eprintln!("railmpi: warning: this build is not optimized; measure with `cargo run --release`");
        }
        let local = railmpi::plugins().into_iter().map(|it| it.name).filter(|name| ["sm", "tcp"].contains(name));
        let transports = if self.btl.is_empty() { local.map(String::from).collect() } else { self.btl.clone() };
        ensure!(!transports.is_empty(), "this build has neither sm nor tcp; name a transport with --btl");
        for transport in transports {
            points.extend(self.start_job(&transport).with_context(|| format!("cannot measure {transport}"))?);
        }
        Ok(Some(Run::new(self.ranks as usize, points)))
    }

    fn start_job(&self, transport: &str) -> Result<Vec<Point>> {
        let me = std::env::current_exe()?;
        let mut job = Command::new(&me)
            .args(["mpiexec", "-n", &self.ranks.to_string(), "--mca", "btl", &format!("self,{transport}")])
            .arg(&me)
            .args(std::env::args_os().skip(1))
            .arg("--as-rank")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(job.stdout.take().expect("it is piped")).lines();
        let points = lines.map(|line| Progress::from_line(&line?).map(note)).collect();
        ensure!(job.wait()?.success(), "its job has failed");
        points
    }
}

/// Moves the progress bar, which the last point removes.
fn note(Progress { done, total, point }: Progress) -> Point {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K");
        if done < total {
            eprint!(
                "[{:<BAR$}] {done}/{total} {} {}",
                "#".repeat(done * BAR / total),
                point.transport,
                point.benchmark
            );
        }
    }
    point
}

impl Files {
    /// Writes the files, and gives the table.
    fn present(&self, run: &Run) -> Result<String> {
        let write = |path: &Path, text| std::fs::write(path, text).with_context(|| format!("cannot write {path:?}"));
        self.json.iter().try_for_each(|path| write(path, run.to_json()))?;
        self.csv.iter().try_for_each(|path| write(path, run.to_csv()))?;
        if let Some(path) = &self.svg {
            write(path, plot(run, &self.plot).context("the run has nothing that --plot names")?)?;
        }
        Ok(table(run))
    }
}
