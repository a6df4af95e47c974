//! What the verbs transport uses of librdmacm, to connect iWARP queue pairs.

use bindgen::Builder;

use crate::Library;

pub const LIBRARY: Library =
    Library { name: "librdmacm", package: "librdmacm-dev", output: "btl-verbs/rdma-core-sys/src/cm.rs", select };

const FUNCTIONS: &[&str] = &[
    "rdma_(create|destroy)_(event_channel|id)",
    "rdma_(bind_addr|listen|get_src_port|resolve_addr|resolve_route|connect|accept|reject)",
    "rdma_(get|ack)_cm_event",
    "rdma_event_str",
];

fn select(builder: Builder) -> Builder {
    builder
        .header_contents("wrapper.h", "#include <rdma/rdma_cma.h>")
        .dynamic_library_name("Cm")
        .dynamic_link_require_all(true)
        .allowlist_function(FUNCTIONS.join("|"))
        .opaque_type("rdma_cm_id|rdma_ud_param")
        .blocklist_type("sockaddr|sa_family_t")
        .raw_line("use libc::sockaddr;")
}
