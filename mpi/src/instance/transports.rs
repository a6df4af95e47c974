//! Opens the plugins that a job needs, and no others.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

use railmpi_btl_api::{Caps, Error, Matching, Plugin, Process, Rails, Scope, Seat, Settings, Setup, loopback};
use railmpi_runtime::params::Selection;

use super::params::BTL;
use crate::Mpi;

/// A plugin, and what it finds on this host.
#[derive(Debug)]
pub struct Transport {
    /// The plugin's name.
    pub name: &'static str,
    /// Its rails, or the reason that it has none.
    pub rails: Result<Vec<Caps>, Error>,
}

/// Opens each plugin as a job on several hosts would, and closes it again.
pub fn survey(plugins: &[Plugin], settings: &Settings) -> Result<Vec<Transport>, Error> {
    let selection = Selection::parse(&settings.text(&BTL))?;
    let mut setup = Setup::new(Process { job: railmpi_btl_api::host::secret(), rank: 0 }, settings, Scope::Network);
    let open = |plugin: &Plugin| {
        setup.requested = selection.names(plugin.name);
        let allowed = plugin.scope == Scope::Process || selection.allows(plugin.name);
        let rails = if allowed { (plugin.open)(&setup) } else { Err(Error::new("the parameter btl leaves it out")) };
        Transport {
            name: plugin.name,
            rails: rails.map(|rails| rails.iter().map(|rail| rail.caps().clone()).collect()),
        }
    };
    Ok([&loopback::PLUGIN].into_iter().chain(plugins).map(open).collect())
}

/// The network namespace that a socket was made in.
fn network_of(socket: BorrowedFd<'_>) -> Option<u64> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (mut cookie, mut len) = (0u64, 8);
    // SAFETY: the kernel writes at most `len` bytes.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_NETNS_COOKIE, (&raw mut cookie).cast(), &mut len)
    };
    (status == 0).then_some(cookie)
}

impl Mpi {
    /// Makes sure that the rails for peers within `scope` are open.
    pub(crate) fn open_rails(&self, scope: Scope) -> Result<(), Error> {
        let mut opened = self.opened.lock();
        if *opened >= Some(scope) {
            return Ok(());
        }
        let selection = Selection::parse(&self.settings.text(&BTL))?;
        // The PML is chosen once, so rails that come later match nothing.
        let matching = if opened.is_none() { self.engine().matching_for(&self.settings) } else { Matching::Unwanted };
        if opened.is_none() {
            self.check_names(&selection)?;
            self.open_plugin(&loopback::PLUGIN, &selection, Scope::Process, matching)?;
        }
        let allowed = |reach| {
            self.plugins
                .iter()
                .filter(move |plugin| plugin.scope == reach)
                .filter(|plugin| selection.allows(plugin.name))
        };
        let mut host_is_served = self.engine().rail_names().len() > 1;
        if scope >= Scope::Host && *opened < Some(Scope::Host) {
            for plugin in allowed(Scope::Host) {
                host_is_served |= self.open_plugin(plugin, &selection, scope, matching)?;
            }
        }
        // A rank that cannot see its launcher has a container to itself, where shared memory may not reach the others.
        let needs_network = scope == Scope::Network
            || (scope == Scope::Host && (!host_is_served || rustix::process::getppid().is_none()));
        for plugin in
            allowed(Scope::Network).filter(|plugin| needs_network || plugin.can_match && matching == Matching::Wanted)
        {
            self.open_plugin(plugin, &selection, scope, matching)?;
        }
        *opened = Some(scope);
        Ok(())
    }

    pub(super) fn choose_pml(&self) {
        let outcome = self.engine().choose_pml(&self.settings);
        if let Err(cause) = outcome {
            Setup::new(self.job.me, &self.settings, Scope::Host)
                .warn_for_host(&format!("the PML is ob1 and not cm: {cause}"));
        }
    }

    /// Whether this rank is in another network namespace than its launcher, so that loopback may not reach its peers.
    pub(super) fn has_network_of_its_own(&self) -> bool {
        let theirs = self.launcher.lock().doorbell().and_then(network_of);
        let own = UnixDatagram::unbound().ok().and_then(|socket| network_of(socket.as_fd()));
        theirs.zip(own).is_some_and(|(theirs, own)| theirs != own)
    }

    fn seat(&self) -> Seat {
        let (hosts, rank) = (&self.job.hosts, self.job.me.rank);
        Seat::new(hosts.local_rank(rank), hosts.ranks_on(hosts.host_of(rank)), railmpi_runtime::host::numa_node())
    }

    fn check_names(&self, selection: &Selection) -> Result<(), Error> {
        let built: Vec<&str> = [&loopback::PLUGIN].into_iter().chain(&self.plugins).map(|plugin| plugin.name).collect();
        match selection.included().iter().find(|name| !built.contains(&name.as_str())) {
            Some(name) => {
                Err(Error::new(format!("parameter btl names {name}, but this build has only {}", built.join(", "))))
            }
            None => Ok(()),
        }
    }

    /// Adds a plugin's rails, and says whether it has any. That it has none is an error only if it was asked for.
    fn open_plugin(
        &self,
        plugin: &Plugin,
        selection: &Selection,
        scope: Scope,
        matching: Matching,
    ) -> Result<bool, Error> {
        let known = self.engine().rail_names();
        // Only a plugin that opens fewer ports for one host has more to give later.
        if known.iter().any(|(name, port)| *name == plugin.name && port != "lo") {
            return Ok(true);
        }
        let mut setup = Setup::new(self.job.me, &self.settings, scope);
        (setup.requested, setup.matching) = (selection.names(plugin.name), matching);
        if plugin.scope == Scope::Network {
            setup.seat = self.seat();
        }
        let rails: Rails = match (plugin.open)(&setup) {
            Ok(rails) => rails,
            Err(cause) if setup.requested => {
                return Err(Error::new(format!("transport {} cannot be used: {cause}", plugin.name)));
            }
            Err(_) => return Ok(false),
        };
        for rail in rails {
            if !known.contains(&(plugin.name, rail.caps().port.clone())) {
                self.engine().add_rail(rail).map_or(Ok(()), |doorbell| self.driver.doorbells().watch(doorbell))?;
            }
        }
        Ok(true)
    }
}
