//! The conformance suite on an RDMA device. `tests/rigs/with-rdma` supplies one.
//!
//! Only these providers demand local registration, keys of their own, and a real prefix.

mod rails;

conforms!(reliable: provider = "verbs;ofi_rxm");
conforms!(datagram: provider = "verbs", endpoint = "datagram", peer_timeout = "10");
