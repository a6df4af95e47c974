//! `railmpi backtrace`: finds the function, file and line of each frame, for a rank that has caught a fatal signal.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use addr2line::{Loader, Location};
use anyhow::{Context, Result};
use railmpi_runtime::crash::TOOL_SECONDS;

#[derive(clap::Args)]
pub struct Options {
    /// What begins each line.
    label: String,
    /// Each frame's file, and then its address there in hexadecimal.
    frames: Vec<OsString>,
}

fn source_line(location: Location<'_>) -> Option<String> {
    Some(format!("at {}:{}", location.file?, location.line?))
}

/// The calls that are under way at an address, the innermost first. There are several where some were inlined.
fn calls(loader: Option<&Loader>, file: &Path, address: u64) -> Vec<String> {
    let symbol = loader.and_then(|loader| loader.find_symbol(address));
    let symbol = symbol.map_or("?".into(), |name| addr2line::demangle_auto(name.into(), None));
    let (bare, mut calls) = (format!("in {}+{address:#x}", file.display()), Vec::new());
    let mut frames = loader.and_then(|loader| loader.find_frames(address).ok());
    while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
        let name = frame.function.as_ref().and_then(|function| function.demangle().ok()).unwrap_or(symbol.clone());
        calls.push(format!("{name} {}", frame.location.and_then(source_line).unwrap_or(bare.clone())));
    }
    if calls.is_empty() { vec![format!("{symbol} {bare}")] } else { calls }
}

pub fn run(Options { label, frames }: &Options) -> Result<String> {
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_secs(TOOL_SECONDS.into()));
        std::process::exit(1);
    });
    let (mut loaders, mut all) = (HashMap::new(), Vec::new());
    for frame in frames.chunks(2) {
        let digits = frame.get(1).and_then(|address| address.to_str()?.strip_prefix("0x"));
        let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let file = Path::new(&frame[0]);
        let address = address.with_context(|| format!("{} is not followed by an address", file.display()))?;
        all.extend(calls(loaders.entry(file).or_insert_with(|| Loader::new(file).ok()).as_ref(), file, address));
    }
    for (index, call) in all.iter().enumerate() {
        // In one write, lest another rank's line cut it.
        std::io::stderr().write_all(format!("{label}: #{index} {call}\n").as_bytes())?;
    }
    Ok(String::new())
}
