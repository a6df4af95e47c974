//! The transports of this build, which its cargo features choose.

use railmpi_btl_api::Plugin;

/// The transports that this build has, besides `self`.
pub fn plugins() -> Vec<Plugin> {
    vec![
        #[cfg(feature = "sm")]
        railmpi_btl_sm::PLUGIN,
        #[cfg(feature = "verbs")]
        railmpi_btl_verbs::PLUGIN,
        #[cfg(feature = "ofi")]
        railmpi_btl_ofi::PLUGIN,
        #[cfg(feature = "tcp")]
        railmpi_btl_tcp::PLUGIN,
    ]
}
