//! Which hosts there are, and which rank goes where.

pub mod allocation;
pub mod list;
pub mod placement;
pub mod rankfile;

use std::net::{IpAddr, ToSocketAddrs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub slots: Option<u32>,
}

/// The names and addresses of the host that this process runs on.
#[derive(Default)]
pub struct ThisHost {
    pub name: String,
    addresses: Vec<IpAddr>,
}

impl ThisHost {
    pub fn survey() -> Self {
        let addresses = if_addrs::get_if_addrs().unwrap_or_default().iter().map(|interface| interface.ip()).collect();
        Self { name: railmpi_runtime::host::name(), addresses }
    }

    fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.contains(&address)
    }

    /// Whether `name` is plainly this host's. Either it or ours may lack the domain.
    pub fn is_called(&self, name: &str) -> bool {
        if let Ok(address) = name.parse() {
            return self.has(address);
        }
        let abridges =
            |short: &str, long: &str| long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short));
        name.eq_ignore_ascii_case(&self.name)
            || abridges("localhost", name)
            || abridges(name, &self.name)
            || abridges(&self.name, name)
    }

    /// Whether the name service gives one of our addresses for `name`, as it does for the name of a second interface.
    pub fn answers_to(&self, name: &str) -> bool {
        (name, 0).to_socket_addrs().is_ok_and(|mut found| found.any(|address| self.has(address.ip())))
    }
}
