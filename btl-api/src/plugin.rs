//! How a transport is found and opened.

use crate::{Btl, Error, Matching, Param, Process, Settings};

/// The rails of one plugin, one for each usable port.
pub type Rails = Vec<Box<dyn Btl>>;

/// A transport, before it is opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Plugin {
    /// The name that the parameter `btl` knows it by.
    pub name: &'static str,
    /// How far it reaches. A job opens only the plugins that it needs.
    pub scope: Scope,
    /// Its parameters, whose names begin with `btl_NAME_`.
    pub params: &'static [&'static Param],
    /// Opens its rails, or says why there is none. The user sees that reason on asking for the plugin by name.
    pub open: fn(&Setup<'_>) -> Result<Rails, Error>,
    /// What it sees of this host's adapters, as JSON, for `railmpi info --json`.
    pub survey: Option<fn(&Settings) -> String>,
    /// Whether it heeds [`Setup::matching`].
    pub can_match: bool,
}

impl Plugin {
    /// Describes a transport.
    pub const fn new(
        name: &'static str,
        scope: Scope,
        params: &'static [&'static Param],
        open: fn(&Setup<'_>) -> Result<Rails, Error>,
    ) -> Self {
        Self { name, scope, params, open, survey: None, can_match: false }
    }

    /// Adds [`Plugin::survey`].
    #[must_use]
    pub const fn surveyed_by(self, survey: fn(&Settings) -> String) -> Self {
        Self { survey: Some(survey), ..self }
    }

    /// Sets [`Plugin::can_match`].
    #[must_use]
    pub const fn matching(self) -> Self {
        Self { can_match: true, ..self }
    }
}

/// How far apart processes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// One process.
    Process,
    /// One host.
    Host,
    /// Several hosts.
    Network,
}

/// Where a process is on its host, so that the ranks there can share out its ports.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Seat {
    /// Its place among the host's ranks.
    pub local_rank: u32,
    /// How many of those there are.
    pub local_ranks: u32,
    /// The NUMA node that it is bound to.
    pub numa_node: Option<u32>,
}

impl Seat {
    /// The seat of one of `local_ranks` ranks.
    pub const fn new(local_rank: u32, local_ranks: u32, numa_node: Option<u32>) -> Self {
        Self { local_rank, local_ranks, numa_node }
    }
}

/// What a plugin may know when it is opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup<'a> {
    /// The process that is opening it.
    pub me: Process,
    /// Where that process is.
    pub seat: Seat,
    /// The values of all parameters.
    pub settings: &'a Settings,
    /// How far away the peers are.
    pub scope: Scope,
    /// Whether the user asked for this plugin by name.
    pub requested: bool,
    /// Whether a rail that matches messages is wanted.
    pub matching: Matching,
    /// Prints a warning for the user. It may be kept and called later.
    pub warn: fn(&str),
}

impl<'a> Setup<'a> {
    /// A setup for a plugin that the user asked for, which warns on standard error.
    pub fn new(me: Process, settings: &'a Settings, scope: Scope) -> Self {
        let warn = |message: &str| eprintln!("railmpi: warning: {message}");
        Self { me, seat: Seat::new(0, 1, None), settings, scope, requested: true, matching: Matching::Unwanted, warn }
    }

    /// Prints a warning, unless another rank of this job on this host has printed the same.
    pub fn warn_for_host(&self, message: &str) {
        if crate::host::is_first_to_claim(self.me.job, message) {
            (self.warn)(message);
        }
    }
}
