//! Open MPI's rank files, whose lines are such as `rank 0=h1 slot=1:0-2`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::list::check_name;
use crate::mpiexec::binding::Slot;
use crate::mpiexec::text::{self, MOST};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Named(String),
    /// `+n2`: the third of the job's hosts.
    Nth(usize),
}

/// Where each rank runs, in the order of the ranks.
pub type RankFile = Vec<(Target, Option<Slot>)>;

pub fn read(path: &Path) -> Result<RankFile> {
    let mut ranks = BTreeMap::new();
    text::for_each_line(path, |line| {
        let (rank, entry) = parse_line(&text::plain(line))?;
        ensure!(ranks.insert(rank, entry).is_none(), "rank {rank} has been placed before");
        Ok(())
    })?;
    match (0..ranks.len().max(1) as u32).find(|rank| !ranks.contains_key(rank)) {
        Some(missing) => bail!("{} does not place rank {missing}", path.display()),
        None => Ok(ranks.into_values().collect()),
    }
}

fn parse_line(line: &str) -> Result<(u32, (Target, Option<Slot>))> {
    let malformed = || format!("expected a line such as \"rank 0=HOST slot=0-1\", but found \"{}\"", line.trim());
    let (start, rest) = line.split_once('=').with_context(malformed)?;
    let rank = start.to_ascii_lowercase().strip_prefix("rank").and_then(|rank| rank.trim().parse().ok());
    let rank = rank.filter(|rank| *rank < MOST).with_context(malformed)?;
    let (host, rest) = rest.split_once(|letter: char| letter.is_whitespace() || letter == ',').unwrap_or((rest, ""));
    let target = match host.to_ascii_lowercase().strip_prefix("+n") {
        Some(index) => Target::Nth(index.parse().ok().with_context(malformed)?),
        None => check_name(host).ok().map(|()| Target::Named(host.into())).with_context(malformed)?,
    };
    let slot = match rest.trim().to_ascii_lowercase().split_once('=') {
        Some(("slot" | "slots", cores)) => Some(Slot::parse(cores)?),
        None if rest.trim().is_empty() => None,
        _ => bail!(malformed()),
    };
    Ok((rank, (target, slot)))
}
