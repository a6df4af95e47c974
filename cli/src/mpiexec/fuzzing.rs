//! What the fuzz targets need of this command's private parts.

use std::path::Path;

use super::hostlist;

/// The hosts of a list and then of a file, as far as each is well-formed.
pub fn hosts(list: &str, file: &Path) -> Vec<(String, Option<u32>)> {
    let mut hosts = Vec::new();
    _ = hostlist::add_list(list, &mut hosts);
    _ = hostlist::add_file(file, &mut hosts);
    hosts.into_iter().map(|host| (host.name, host.slots)).collect()
}
