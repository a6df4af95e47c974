//! `railmpi info`: what this build finds on this host.

use anyhow::{Result, ensure};
use railmpi_btl_api::Caps;
use railmpi_mpi::{Transport, all_params, survey};
use railmpi_runtime::{host, params};
use rustix::process::{Resource, getrlimit};

use super::parameters;

/// Below this, the queues and buffers of a few RDMA peers exhaust the limit.
const AMPLE_MEMLOCK: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// Lists only the parameters whose names contain this.
    word: Option<String>,
    /// Prints the parameters as a page of the manual.
    #[arg(long, conflicts_with = "word")]
    markdown: bool,
    /// Prints a survey of this host's adapters, to attach to a report.
    #[arg(long, conflicts_with_all = ["word", "markdown"])]
    json: bool,
}

pub fn run(options: &Options) -> Result<String> {
    let plugins = railmpi::plugins();
    let mut known = all_params(&plugins);
    if options.markdown {
        return Ok(parameters::markdown(&known));
    }
    let settings = params::load(&known, &mut |message| eprintln!("railmpi: warning: {message}"))?;
    if options.json {
        let sections = plugins.iter().filter_map(|plugin| Some((plugin.name, plugin.survey?(&settings))));
        return Ok(railmpi_adapters::save(&railmpi_adapters::Host::survey(), sections)?);
    }
    if let Some(word) = &options.word {
        known.retain(|param| [param.name].iter().chain(param.aliases).any(|name| name.contains(word)));
        ensure!(!known.is_empty(), "no parameter has {word} in its name; `railmpi info` lists them all");
        return Ok(parameters::listing(&known, &settings));
    }
    Ok(format!(
        "railmpi {} on {}\n\nTransports\n{}\nLimits\n{}\nCollectives (the first algorithm that fits is used)\n{}\n\
         Parameters (set one with `mpiexec --mca NAME VALUE`)\n{}",
        env!("CARGO_PKG_VERSION"),
        host::name(),
        survey(&plugins, &settings)?.iter().map(transport).collect::<String>(),
        memlock(getrlimit(Resource::Memlock).current),
        railmpi_collectives::table().map(|line| format!("  {line}\n")).collect::<String>(),
        parameters::listing(&known, &settings),
    ))
}

fn transport(Transport { name, rails }: &Transport) -> String {
    let rail = |Caps { port, details, features, eager_limit, .. }: &Caps| {
        let details = if details.is_empty() { String::new() } else { format!(" ({details})") };
        let features = features.iter_names().map(|(name, _)| format!(", {}", name.to_lowercase().replace('_', " ")));
        format!("  {name:<7}{port}{details}: eager up to {eager_limit} bytes{}\n", features.collect::<String>())
    };
    match rails {
        Ok(rails) => rails.iter().map(rail).collect(),
        Err(cause) => format!("  {name:<7}unusable: {cause}\n"),
    }
}

fn memlock(limit: Option<u64>) -> String {
    match limit {
        None => "  memlock: unlimited\n".into(),
        Some(bytes) if bytes >= AMPLE_MEMLOCK => format!("  memlock: {} MiB\n", bytes >> 20),
        Some(bytes) => format!(
            "  memlock: {} KiB. That does for sm and tcp. For verbs and ofi, raise it where the ranks start:\n  \
             `ulimit -l unlimited`, limits.conf, LimitMEMLOCK for a service, or `--ulimit memlock=-1` for a container\n",
            bytes >> 10
        ),
    }
}
