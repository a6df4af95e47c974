//! The InfiniBand, RoCE and iWARP transport of railmpi.
//!
//! A `survey` of the host gives a `plan` of the ports that this rank opens, and each of those becomes a `rail`.

#![deny(unsafe_code)]
#![warn(missing_docs)]

pub mod baseline;
#[doc(hidden)]
pub mod device_file;
mod diagnosis;
#[expect(unsafe_code, reason = "it wraps the C libraries")]
mod hardware;
mod manager;
mod params;
mod plan;
mod rail;
mod route;
mod survey;
#[doc(hidden)]
pub mod wire;

use railmpi_adapters::{Host, OnDemand, Role};
use railmpi_btl_api::{Btl, Error, Plugin, Rails, Scope, Settings, Setup};

use crate::device_file::DeviceFile;
use crate::plan::{Plan, Port};

/// The plugin.
pub static PLUGIN: Plugin = Plugin::new("verbs", Scope::Network, params::ALL, open).surveyed_by(save_survey);

fn save_survey(_: &Settings) -> String {
    serde_json::to_string(&survey::devices(&Host::survey())).expect("a survey has only text as keys")
}

fn plan_here(setup: &Setup<'_>) -> Result<Plan, Error> {
    let host = Host::survey();
    if host.adapters.is_empty() {
        return Err(Error::new("this host has no RDMA device (none is in /sys/class/infiniband)"));
    }
    // A mistake in a file must be seen, even if the job can go on without verbs.
    let files = DeviceFile::read_all(setup.settings)
        .inspect_err(|cause| setup.warn_for_host(&format!("verbs is not used: {cause}")))?;
    files.iter().flat_map(|file| &file.warnings).for_each(|warning| setup.warn_for_host(warning));
    Ok(plan::plan(&host, &survey::devices(&host), &files, setup.settings, setup.seat))
}

fn open_port(port: Port, setup: &Setup<'_>) -> Result<Box<dyn Btl>, Error> {
    if port.role != Role::OnDemand {
        return Ok(Box::new(rail::Rail::open(port, setup)?));
    }
    Ok(Box::new(OnDemand::new(port.caps.clone(), setup, move |setup, peer| {
        route::check(&port, peer)?;
        Ok(Box::new(rail::Rail::open(port.clone(), setup)?))
    })?))
}

fn open(setup: &Setup<'_>) -> Result<Rails, Error> {
    if setup.scope < Scope::Network && !setup.requested {
        return Err(Error::new("a job on one host uses it only if the parameter btl names it"));
    }
    let Plan { ports, mut refusals, warnings, inventory } = plan_here(setup)?;
    let mut rails = Rails::new();
    for port in ports {
        let name = port.caps.port.clone();
        match open_port(port, setup) {
            Ok(rail) => rails.push(rail),
            Err(cause) => refusals.push(format!("{name}: {cause}")),
        }
    }
    let refusals = refusals.join("; ");
    if rails.iter().any(|rail| !rail.address().is_empty()) {
        warnings.iter().for_each(|warning| setup.warn_for_host(warning));
        if !refusals.is_empty() {
            setup.warn_for_host(&format!("verbs leaves an RDMA port unused: {refusals}"));
        }
        return Ok(rails);
    }
    if refusals.is_empty() {
        return Err(Error::new(format!(
            "no RDMA port is both active and wanted (this host has {inventory}); check the links, \
             btl_verbs_if_include, btl_verbs_if_exclude and the device files"
        )));
    }
    if !setup.requested {
        setup.warn_for_host(&format!(
            "other hosts are reached by something slower than this one's RDMA adapter: {refusals} (`--mca btl ^verbs` \
             does without it silently)"
        ));
    }
    Err(Error::new(refusals))
}
