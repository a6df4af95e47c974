//! The flags that say where ranks run: on which host, and on which of its processors.

use anyhow::{Context, Result, bail};

use super::Parser;
use crate::mpiexec::binding::Unit;
use crate::mpiexec::console::say;
use crate::mpiexec::hosts::placement::Walk;
use crate::mpiexec::protocol::App;
use crate::mpiexec::text::{count, numbers};

impl Parser {
    pub(super) fn apply_to_layout(&mut self, name: &str) -> Result<bool> {
        match name {
            "bind-to" => self.text().and_then(|text| self.bind_to(&text.to_ascii_lowercase()))?,
            "bind-to-core" | "bind-to-socket" | "bind-to-none" => self.bind_to(&name["bind-to-".len()..])?,
            "binding" => self.text().and_then(|text| self.bind_as_intel_does(&text.to_ascii_lowercase()))?,
            "map-by" => self.text().and_then(|text| self.map_by(&text))?,
            "bynode" | "byslot" | "bycore" | "bysocket" => self.map_by(&name["by".len()..])?,
            "rr" | "loadbalance" => self.map_by("node")?,
            "N" | "ppn" | "npernode" | "perhost" | "grr" => self.program.mapping.per_host = Some(self.count()?),
            "pernode" => self.program.mapping.per_host = Some(1),
            "ppr" => self.text().and_then(|text| self.map_by(&format!("ppr:{text}")))?,
            "npersocket" => {
                self.count().and_then(|ranks| self.map_by(&format!("ppr:{ranks}:socket")))?;
                self.program.app.binding.bind_to.get_or_insert(Unit::Socket);
            }
            "rank-by" => {
                let text = self.text()?.to_ascii_lowercase();
                let word = text.split(':').next().unwrap_or_default();
                let unit = if matches!(word, "fill" | "span") { Unit::Core } else { Unit::parse(word)? };
                self.program.mapping.rank_by = Some(if unit == Unit::Host { Walk::Hosts } else { Walk::Slots });
                self.program.app.binding.fills_units = word != "span" && matches!(unit, Unit::Core | Unit::Thread);
            }
            "cpus-per-proc" | "cpus-per-rank" => self.program.app.binding.width = Some(self.count()?),
            "cpu-set" | "cpu-list" | "slot-list" => self.program.app.binding.cores = numbers(&self.text()?)?,
            "use-hwthread-cpus" => self.program.app.binding.hardware_threads = true,
            "nolocal" | "skip-launch-node" => self.program.mapping.avoids_this_host = true,
            "nooversubscribe" => self.program.mapping.refuses_oversubscription = true,
            "oversubscribe" => self.program.mapping.refuses_oversubscription = false,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Qualifiers such as `:overload-allowed` are always in force.
    fn bind_to(&mut self, text: &str) -> Result<()> {
        let binding = &mut self.program.app.binding;
        match text.split_once(':').unwrap_or((text, "")) {
            ("user", list) => {
                binding.pins = list.split(',').map(|set| numbers(&set.replace('+', ","))).collect::<Result<_>>()?
            }
            ("cpu-list" | "cpulist", rest) => binding.bind_to = rest.contains("ordered").then_some(binding.grain()),
            (unit, rest) => {
                binding.bind_to = Some(Unit::parse(unit)?);
                if rest.starts_with(|letter: char| letter.is_ascii_digit()) && count(rest)? > 1 {
                    match binding.bind_to {
                        Some(Unit::Core | Unit::Thread) => binding.width = Some(count(rest)?),
                        _ => bail!("only cores and hardware threads can be counted; list processors with user:0+1,2+3"),
                    }
                }
            }
        }
        Ok(())
    }

    fn bind_as_intel_does(&mut self, text: &str) -> Result<()> {
        for setting in text.split(';') {
            match setting.trim().split_once('=').unwrap_or((setting, "")) {
                ("pin", "1" | "on" | "yes" | "enable") | ("cell", "core") | ("domain", "auto") => {}
                ("pin", _) | ("none", _) => self.bind_to("none")?,
                ("cell", "unit") => self.program.app.binding.hardware_threads = true,
                ("map", list) if numbers(list).is_ok() => self.bind_to(&format!("user:{list}"))?,
                ("domain", unit @ ("core" | "numa" | "socket")) => self.map_by(unit).and(self.bind_to(unit))?,
                _ => bail!("\"{setting}\" has no counterpart; use --bind-to, --map-by or --rankfile"),
            }
        }
        Ok(())
    }

    fn map_by(&mut self, text: &str) -> Result<()> {
        // A comma divides qualifiers too, except within a list of cores.
        let is_list = |word: &str| word.to_ascii_lowercase().starts_with("pe-list=");
        let words = text.split(':').flat_map(|word| word.splitn(if is_list(word) { 1 } else { usize::MAX }, ','));
        let (mut words, mut wants_rank_file, mut file) = (words.enumerate(), false, None);
        while let Some((index, word)) = words.next() {
            let (binding, mapping) = (&mut self.program.app.binding, &mut self.program.mapping);
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            match key.to_ascii_lowercase().as_str() {
                "ppr" => {
                    let mut next = || words.next().map(|(_, word)| word).context("expected ppr:COUNT:UNIT");
                    match (count(next()?)?, Unit::parse(&next()?.to_ascii_lowercase())?) {
                        (ranks, Unit::Host) => mapping.per_host = Some(ranks),
                        (ranks, unit) => (binding.per_unit, binding.map_by) = (Some(ranks), Some(unit)),
                    }
                }
                "seq" => mapping.walk = Walk::Entries,
                "rankfile" => wants_rank_file = true,
                "file" => file = Some(value),
                "pe" => binding.width = Some(count(value)?),
                "pe-list" => binding.cores = numbers(value)?,
                "ordered" => binding.bind_to = Some(binding.grain()),
                "hwtcpus" => binding.hardware_threads = true,
                "nolocal" => mapping.avoids_this_host = true,
                "nooversubscribe" => mapping.refuses_oversubscription = true,
                "span" => mapping.walk = Walk::Hosts,
                "oversubscribe" | "corecpus" | "inherit" | "noinherit" => {}
                unit if index == 0 => {
                    binding.map_by = Some(Unit::parse(unit)?);
                    mapping.walk = if unit == "node" { Walk::Hosts } else { Walk::Slots };
                }
                // Hydra's `core:2`.
                width if count(width).is_ok() => binding.width = Some(count(width)?).filter(|width| *width > 1),
                _ => bail!("expected PE=n, PE-LIST=cores, NOLOCAL or OVERSUBSCRIBE, but found \"{word}\""),
            }
        }
        match (file, wants_rank_file) {
            (Some(path), _) => self.apply_with(if wants_rank_file { "rankfile" } else { "hostfile" }, path),
            (None, true) => bail!("expected rankfile:file=PATH"),
            (None, false) => Ok(()),
        }
    }
}

/// Intel MPI binds by variables. They count where no flag has chosen a binding.
pub fn obey_intel_variables(app: &mut App) {
    let variable = |name: &str| {
        let given = app.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone());
        Some(given.or_else(|| std::env::var_os(name))?.to_string_lossy().to_ascii_lowercase())
    };
    let binding = &mut app.binding;
    if binding.bind_to.is_some() || binding.map_by.is_some() || !binding.cores.is_empty() || !binding.pins.is_empty() {
        return;
    }
    if variable("I_MPI_PIN").is_some_and(|pin| ["0", "off", "no", "disable"].contains(&pin.as_str())) {
        binding.bind_to = Some(Unit::Host);
    } else if let Some(domain) = variable("I_MPI_PIN_DOMAIN") {
        // Its other domains divide the host evenly, as we do by default.
        let unit = Unit::parse(domain.split(':').next().unwrap_or_default()).ok();
        (binding.bind_to, binding.map_by) = (unit, unit);
    } else if let Some(list) = variable("I_MPI_PIN_PROCESSOR_LIST").filter(|list| !list.starts_with("all")) {
        match numbers(&list) {
            Ok(cpus) => binding.pins = cpus.into_iter().map(|cpu| vec![cpu]).collect(),
            Err(error) => say(format_args!("warning: I_MPI_PIN_PROCESSOR_LIST is ignored: {error}")),
        }
    }
}
