//! What opening the plugin does to the process. It is one test, since the library can be loaded only once.

mod rails;

use railmpi_btl_api::{Process, Scope, Settings, Setup};
use railmpi_btl_ofi::PLUGIN;

const ME: Process = Process { job: 1, rank: 0 };

fn is_loaded() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("/libfabric.so")
}

/// The standard signals that have a handler.
fn caught_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff
}

#[test]
fn libfabric_is_loaded_only_when_wanted_and_leaves_no_signal_handler() {
    let (before, settings) = (caught_signals(), Settings::default());
    let mut setup = Setup::new(ME, &settings, Scope::Network);
    setup.requested = false;
    if ["/sys/class/infiniband", "/sys/class/cxi"].iter().any(|class| std::path::Path::new(class).exists()) {
        rails::skip("declining, since this host may have an adapter");
    } else {
        let reason = (PLUGIN.open)(&setup).err().unwrap().to_string();
        assert!(reason.contains("btl_ofi_provider") && !is_loaded(), "{reason}");
    }

    let rails = rails::open(ME, &[("provider", "no-such-provider,shm")]).unwrap();
    assert!(is_loaded() && rails[0].caps().details.contains("shm"));
    assert_eq!(caught_signals(), before);

    let reason = |params| rails::open(ME, params).err().unwrap().to_string();
    assert!(reason(&[("provider", "no-such-provider")]).contains("no usable endpoint of no-such-provider"));
    assert!(reason(&[("provider", "shm"), ("if_include", "eth9")]).contains("none of the domains shm"));
}
