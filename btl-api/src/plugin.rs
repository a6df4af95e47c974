//! How a transport is found and opened.

use crate::{Btl, Error, Param, Process, Settings};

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
}

impl Plugin {
    /// Describes a transport.
    pub const fn new(
        name: &'static str,
        scope: Scope,
        params: &'static [&'static Param],
        open: fn(&Setup<'_>) -> Result<Rails, Error>,
    ) -> Self {
        Self { name, scope, params, open }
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

/// What a plugin may know when it is opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup<'a> {
    /// The process that is opening it.
    pub me: Process,
    /// The values of all parameters.
    pub settings: &'a Settings,
    /// How far away the peers are.
    pub scope: Scope,
    /// Whether the user asked for this plugin by name.
    pub requested: bool,
    /// Prints a warning for the user. It may be kept and called later.
    pub warn: fn(&str),
}

impl<'a> Setup<'a> {
    /// A setup for a plugin that the user asked for, which warns on standard error.
    pub fn new(me: Process, settings: &'a Settings, scope: Scope) -> Self {
        Self { me, settings, scope, requested: true, warn: |message| eprintln!("railmpi: warning: {message}") }
    }
}
