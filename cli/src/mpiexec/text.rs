//! The lines and numbers of the files and flags that people write.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

/// The most ranks of a job, and the most names that a range may stand for.
pub const MOST: u32 = 1 << 24;

pub fn count(text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| anyhow!("expected a positive whole number, but found \"{text}\""))
}

/// A list of processors or cores, such as `0-3,8`.
pub fn numbers(text: &str) -> Result<Vec<usize>> {
    let list = railmpi_runtime::host::parse_cpu_list(&text.replace(' ', "")).filter(|list| !list.is_empty());
    list.ok_or_else(|| anyhow!("expected numbers such as 0-3,8, but found \"{text}\""))
}

/// Calls `take` with each line of a file that is neither blank nor a comment. An error names its line.
pub fn for_each_line(path: &Path, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!bytes.contains(&0), "{} is not UTF-8 text; save it as UTF-8", path.display());
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
    let mut meant = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    meant.try_for_each(|(number, line)| take(line).with_context(|| format!("{}:{number}", path.display())))
}

/// A line without its comment, its quotes, and the spaces around `=`.
pub fn plain(line: &str) -> String {
    let line = line.split('#').next().unwrap_or(line).replace(['"', '\'', '“', '”', '‘', '’'], "");
    if line.contains('=') { line.split('=').map(str::trim).collect::<Vec<_>>().join("=") } else { line }
}

/// Numbers in ascending order, as `0-3,8`.
pub fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
