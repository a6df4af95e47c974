//! The transports' conformance suite on one rail of this host.

use anyhow::{Context, Result, anyhow};
use railmpi_btl_api::testkit::conformance;
use railmpi_btl_api::{Scope, Setup};
use railmpi_runtime::params;

/// A check that fails panics, after its name has been printed.
pub fn run(transport: &str) -> Result<()> {
    let plugins = railmpi::plugins();
    let plugin = plugins.iter().find(|it| it.name == transport).with_context(|| format!("there is no {transport}"))?;
    let settings = params::load(&railmpi_mpi::all_params(&plugins), &mut |_| ())?;
    let open = |me| {
        let rails = (plugin.open)(&Setup::new(me, &settings, Scope::Host)).map_err(|cause| anyhow!("{cause}"));
        let rail = rails.and_then(|rails| rails.into_iter().next().context("it has no port"));
        rail.unwrap_or_else(|cause| panic!("cannot open {transport}: {cause}"))
    };
    macro_rules! checks {
        ($($check:ident)*) => {$(
            eprintln!("{CHECKING}{}", stringify!($check));
            conformance::$check(&open);
        )*};
    }
    railmpi_btl_api::conformance_checks!(checks,);
    Ok(())
}

const CHECKING: &str = "checking that ";

/// What a failed run has printed, from the check that it ended in.
pub fn failure(errors: &str) -> String {
    errors.rsplit(CHECKING).next().unwrap_or(errors).into()
}
