//! The conformance suite on the providers that need no hardware, over loopback.

mod rails;

conforms!(tcp: provider = "tcp;ofi_rxm", if_include = "lo");
conforms!(shm: provider = "shm");
conforms!(rxd: provider = "udp;ofi_rxd", if_include = "lo");
conforms!(sockets: provider = "sockets", if_include = "lo");
conforms!(udp: provider = "udp", if_include = "lo", peer_timeout = "5");
conforms!(udp_with_prefix: provider = "udp", if_include = "lo", peer_timeout = "5", prefix_size = "64");

#[test]
fn a_rail_may_leave_amid_traffic() {
    for provider in ["tcp;ofi_rxm", "udp;ofi_rxd", "sockets", "udp"] {
        rails::leaving::amid_traffic(&[("provider", provider), ("if_include", "lo")]);
    }
    rails::leaving::amid_traffic(&[("provider", "shm")]);
}
