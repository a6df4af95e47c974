//! Opening ofi rails for tests.

#[allow(dead_code, reason = "only the conformance suites use it")]
pub mod leaving;

use railmpi_btl_api::{Error, Process, Rails, Scope, Settings, Setup};
use railmpi_btl_ofi::PLUGIN;

/// `params` are named without `btl_ofi_`.
pub fn open(me: Process, params: &[(&str, &str)]) -> Result<Rails, Error> {
    let mut settings = Settings::default();
    for (name, value) in params {
        let param = PLUGIN.params.iter().find(|param| param.name.strip_prefix("btl_ofi_") == Some(name));
        settings.set(param.unwrap(), value).unwrap();
    }
    (PLUGIN.open)(&Setup::new(me, &settings, Scope::Host))
}

/// Defines a module that runs the conformance suite with these parameters.
#[macro_export]
macro_rules! conforms {
    ($module:ident: $($name:ident = $value:expr),*) => {
        mod $module {
            railmpi_btl_api::conformance_tests!(|me| {
                $crate::rails::open(me, &[$((stringify!($name), &$value[..])),*]).unwrap().remove(0)
            });
        }
    };
}

/// Says that something cannot be tested here, past the harness's capture. In CI that is a failure.
#[allow(dead_code, reason = "not every test binary skips")]
pub fn skip(what: &str) {
    use std::io::Write;
    assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must test {what}");
    std::io::stderr().write_all(format!("SKIPPED: {what}\n").as_bytes()).unwrap();
}
