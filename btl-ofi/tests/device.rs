//! The conformance suite on this host's first RDMA device. `tests/rigs/with-rdma` supplies one.
//!
//! Only these providers demand local registration, keys of their own, and a real prefix.

mod rails;

use std::sync::LazyLock;

use railmpi_btl_api::{Process, host};

static DEVICE: LazyLock<String> = LazyLock::new(|| {
    let devices = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let device = devices.map(|device| device.file_name().into_string().unwrap()).min();
    let device = device.expect("there is no RDMA device; run this test through tests/rigs/with-rdma");
    if device.starts_with("rxe") {
        // Soft-RoCE has small completion queues, and its IPv4 address in the second GID.
        for (name, value) in [("FI_UNIVERSE_SIZE", "16"), ("FI_VERBS_GID_IDX", "1")] {
            // SAFETY: every test waits for this value before it calls anything that reads the environment.
            unsafe { std::env::set_var(name, value) };
        }
    }
    // libfabric rewrites the C library's `munmap` when its first domain opens and its last closes, which crashes a thread
    // that is inside, such as that of a test that has just ended. So one rail stays open.
    let me = Process { job: host::secret(), rank: 0 };
    std::mem::forget(rails::open(me, &[("provider", "verbs;ofi_rxm"), ("if_include", &device)]).unwrap());
    device
});

conforms!(reliable: provider = "verbs;ofi_rxm", if_include = crate::DEVICE);
conforms!(datagram: provider = "verbs", if_include = format!("{}-dgram", *crate::DEVICE),
    endpoint = "datagram", peer_timeout = "10");

#[test]
fn a_rail_may_leave_amid_traffic() {
    rails::leaving::amid_traffic(&[("provider", "verbs;ofi_rxm"), ("if_include", &DEVICE)]);
}
