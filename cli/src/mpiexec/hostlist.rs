//! Lists of hosts, in the notations of Open MPI (`h1 slots=2`) and of MPICH (`h1:2`).

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::options::count;

#[derive(Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: Option<u32>,
}

impl Host {
    pub fn is_local(&self) -> bool {
        let own = railmpi_runtime::host::name();
        ["localhost", "127.0.0.1", "::1", &own, own.split('.').next().unwrap_or(&own)].contains(&self.name.as_str())
    }
}

pub fn add_list(list: &str, hosts: &mut Vec<Host>) -> Result<()> {
    list.split(',').try_for_each(|entry| add(entry, hosts))
}

pub fn add_file(path: &Path, hosts: &mut Vec<Host>) -> Result<()> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        add(line.split('#').next().unwrap_or(line), hosts).with_context(|| format!("{}:{number}", path.display()))?;
    }
    Ok(())
}

/// A host that is named again gains slots.
fn add(entry: &str, hosts: &mut Vec<Host>) -> Result<()> {
    let entry = entry.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = entry.split_whitespace();
    let Some(first) = words.next() else { return Ok(()) };
    let (name, mut slots) = match first.split_once(':') {
        Some((name, slots)) if !slots.contains(':') => (name, Some(count(slots)?)),
        _ => (first, None),
    };
    for word in words {
        match word.to_ascii_lowercase().split_once('=') {
            Some(("slots" | "cpu", number)) => slots = Some(count(number)?),
            Some(("max_slots" | "max-slots", _)) => {}
            _ => bail!("expected HOST, HOST:SLOTS or HOST slots=SLOTS, but found \"{word}\""),
        }
    }
    match hosts.iter_mut().find(|host| host.name == name) {
        Some(host) => host.slots = Some(host.slots.unwrap_or(1).saturating_add(slots.unwrap_or(1))),
        None => hosts.push(Host { name: name.into(), slots }),
    }
    Ok(())
}
