//! What the verbs transport uses of libibverbs.

use bindgen::Builder;

use crate::Library;

pub const LIBRARY: Library = Library {
    name: "libibverbs",
    package: "libibverbs-dev",
    output: "btl-verbs/rdma-core-sys/src/bindings.rs",
    select,
};

const FUNCTIONS: &[&str] = &[
    "ibv_(get|free)_device_list",
    "ibv_(open|close)_device",
    "ibv_query_(device|port|gid|pkey|qp_data_in_order)",
    "ibv_(get|ack)_async_event",
    "ibv_(alloc|dealloc)_pd",
    "ibv_(reg|dereg)_mr",
    "ibv_reg_mr_iova2",
    "ibv_(create|destroy)_(comp_channel|cq|srq|qp|ah)",
    "ibv_get_cq_event",
    "ibv_ack_cq_events",
    "ibv_modify_qp",
    "ibv_(wc_status|event_type)_str",
    "ibv_fork_init",
    "ibv_is_fork_initialized",
];

fn select(builder: Builder) -> Builder {
    builder
        .header_contents("wrapper.h", "#include <infiniband/verbs.h>")
        .dynamic_library_name("Verbs")
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_type("ibv_(access_flags|send_flags|qp_attr_mask|port_attr|wc_flags)|verbs_context")
        .opaque_type(
            "ibv_(flow|xrcd|wq|rwq|dm|counters|cq_ex|values|srq_init_attr_ex|qp_init_attr_ex|qp_open|ops_wr).*",
        )
        .opaque_type("ibv_(alloc_dm|counter_|device_attr_ex|query_device_ex|qp_rate|cq_init|modify_cq).*")
        .allowlist_var("IBV_LINK_LAYER_.*")
        // Their size differs between processors, so the libc crate supplies them.
        .blocklist_type("_*pthread_.*|__atomic_wide_counter.*")
        .raw_line("use libc::{pthread_cond_t, pthread_mutex_t};")
}
