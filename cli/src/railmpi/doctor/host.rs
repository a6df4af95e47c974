//! What one host offers a rank, and what will hurt there.

use std::fmt;

use anyhow::Result;
use railmpi_mpi::{Transport, all_params, survey};
use railmpi_runtime::params;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Host {
    railmpi: String,
    /// Each transport and port.
    pub rails: Vec<(String, String)>,
    /// The transports that cannot be used, and why.
    unusable: Vec<(String, String)>,
    /// The parameters that have been set.
    settings: Vec<(String, String)>,
    warnings: Vec<String>,
    /// What `railmpi info --json` prints.
    survey: serde_json::Value,
}

pub fn is_adapter(transport: &str) -> bool {
    matches!(transport, "verbs" | "ofi")
}

fn number_in(file: &str) -> Option<f64> {
    std::fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}

fn limits(has_adapter: bool) -> Vec<String> {
    let below = |resource, ample: u64| getrlimit(resource).current.filter(|limit| *limit < ample);
    let memlock = below(Resource::Memlock, 1 << 30).filter(|_| has_adapter);
    let files = getrlimit(Resource::Nofile).maximum.filter(|limit| *limit < 4096);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let load = number_in("/proc/loadavg").filter(|load| *load > cores as f64 / 2.0);
    let tracing = number_in("/proc/sys/kernel/yama/ptrace_scope").filter(|scope| *scope >= 2.0);
    [
        memlock.map(|bytes| {
            format!("only {} KiB can be locked, so large messages are copied; raise `ulimit -l`", bytes >> 10)
        }),
        files.map(|files| {
            format!("only {files} files can be open, which bounds the peers over TCP; raise `ulimit -Hn`")
        }),
        below(Resource::As, 4 << 30).map(|bytes| format!("a rank may map only {} MiB; raise `ulimit -v`", bytes >> 20)),
        tracing.map(|scope| {
            format!("kernel.yama.ptrace_scope is {scope}, so large messages within the host are copied twice")
        }),
        load.map(|load| format!("{load} processes are running on {cores} cores, so the figures below are poor")),
    ]
    .into_iter()
    .flatten()
    .collect()
}

impl Host {
    pub fn examine() -> Result<Self> {
        let (plugins, mut warnings) = (railmpi::plugins(), Vec::new());
        let known = all_params(&plugins);
        let settings = params::load(&known, &mut |message| warnings.push(message.to_string()))?;
        let (mut rails, mut unusable) = (Vec::new(), Vec::new());
        for Transport { name, rails: found } in survey(&plugins, &settings)?.into_iter().filter(|it| it.name != "self")
        {
            match found {
                Ok(found) => rails.extend(found.into_iter().map(|caps| (name.to_string(), caps.port.to_string()))),
                Err(cause) => unusable.push((name.to_string(), cause.to_string())),
            }
        }
        warnings.extend(limits(rails.iter().any(|(transport, _)| is_adapter(transport))));
        let sections = plugins.iter().filter_map(|plugin| Some((plugin.name, plugin.survey?(&settings))));
        Ok(Self {
            railmpi: env!("CARGO_PKG_VERSION").into(),
            survey: serde_json::from_str(&railmpi_adapters::save(&railmpi_adapters::Host::survey(), sections)?)?,
            settings: known
                .iter()
                .filter(|it| settings.is_set(it))
                .map(|it| (it.name.into(), settings.text(it)))
                .collect(),
            rails,
            unusable,
            warnings,
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rails: Vec<_> = self.rails.iter().map(|(transport, port)| format!("{transport} {port}")).collect();
        writeln!(f, "railmpi {}, with {}", self.railmpi, rails.join(", "))?;
        self.unusable.iter().try_for_each(|(transport, cause)| writeln!(f, "    no {transport}: {cause}"))?;
        self.settings.iter().try_for_each(|(name, value)| writeln!(f, "    {name} is set to {value:?}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "    WARNING: {warning}"))
    }
}
