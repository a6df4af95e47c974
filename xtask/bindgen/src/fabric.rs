//! What the ofi transport uses of libfabric.

use bindgen::Builder;

use crate::Library;

pub const LIBRARY: Library =
    Library { name: "libfabric", package: "libfabric-dev", output: "btl-ofi/libfabric-sys/src/bindings.rs", select };

const CONSTANTS: &[&str] = &[
    "FI_(MSG|RMA|READ|WRITE|RECV|SEND|TRANSMIT|REMOTE_READ|REMOTE_WRITE|REMOTE_COMM|COMPLETION|DELIVERY_COMPLETE)",
    "FI_(CONTEXT2?|MSG_PREFIX|ORDER_SAS|ENABLE|GETWAIT|EAGAIN|EAVAIL|ENOMEM|ETRUNC|REMOTE_CQ_DATA)",
    "FI_MR_(LOCAL|VIRT_ADDR|ALLOCATED|PROV_KEY|ENDPOINT)",
    "FI_SOCKADDR_IN6?",
    "FI_(LOCAL_COMM|TAGGED|MULTI_RECV|INJECT|INJECT_COMPLETE|TRANSMIT_COMPLETE)",
    "FI_OPT_(ENDPOINT|MIN_MULTI_RECV)",
];

/// Interfaces that are only ever pointed to.
const UNUSED: &str = "fi_ops_(atomic|collective|eq|cntr|poll|wait|av_set)|fid_(eq|cntr|poll|wait|av_set|pep|stx|mc)";

fn select(builder: Builder) -> Builder {
    let headers = ["fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma", "fi_tagged"];
    builder
        .header_contents("wrapper.h", &headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat())
        .dynamic_library_name("Fabric")
        .dynamic_link_require_all(true)
        .allowlist_function("fi_(version|getinfo|freeinfo|dupinfo|fabric|strerror)")
        .allowlist_type("fi_(cq_msg_entry|cq_tagged_entry|context2)")
        .allowlist_var(CONSTANTS.join("|"))
        .opaque_type(UNUSED)
        .opaque_type("fi_(mr|eq|cntr|poll|wait|av_set|atomic|collective)_attr")
}
