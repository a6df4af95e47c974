//! The parameters of the plugin.

use railmpi_btl_api::{Kind, Param};

pub static IF_INCLUDE: Param = Param::new(
    "btl_verbs_if_include",
    Kind::Text,
    "",
    "The only ports to use, by device, port or interface: mlx5_0,mlx5_1:1,eth2. All that are named are opened.",
)
.also(&["btl_openib_if_include"]);
pub static IF_EXCLUDE: Param =
    Param::new("btl_verbs_if_exclude", Kind::Text, "", "Ports not to use, by device, port or interface.")
        .also(&["btl_openib_if_exclude"]);
pub static MAX_PORTS: Param = Param::new(
    "btl_verbs_max_ports",
    Kind::Number(1, 64),
    "2",
    "How many of the nearest ports a rank opens. It opens a further one for a peer that those do not reach.",
)
.also(&["btl_openib_max_btls"]);
pub static ROUTED: Param = Param::new(
    "btl_verbs_routed",
    Kind::Tristate,
    "auto",
    "Whether ports on different subnets can reach each other. With auto, RoCE v2 and iWARP ports do where the kernel \
     has a route through their interface.",
)
.also(&["btl_openib_allow_different_subnets"]);
pub static GID_INDEX: Param = Param::new(
    "btl_verbs_gid_index",
    Kind::Text,
    "auto",
    "The entry of each port's GID table to use. With auto, RoCE v2 comes before v1, and IPv4 before IPv6.",
)
.also(&["btl_openib_gid_index"]);
pub static PKEY: Param = Param::new(
    "btl_verbs_pkey",
    Kind::Number(0, 0xffff),
    "0",
    "The partition key. 0 takes the first in which a port is a full member.",
)
.also(&["btl_openib_pkey", "btl_openib_ib_pkey_val"]);
pub static SERVICE_LEVEL: Param =
    Param::new("btl_verbs_service_level", Kind::Number(0, 15), "0", "The service level of all packets.")
        .also(&["btl_openib_ib_service_level"]);
pub static TRAFFIC_CLASS: Param = Param::new(
    "btl_verbs_traffic_class",
    Kind::Number(0, 255),
    "106",
    "The traffic class on RoCE v2, which is the DSCP times four plus the ECN bits. Unless it is set, a class that the \
     port has in sysfs comes first, and InfiniBand uses 0.",
);
pub static TIMEOUT: Param = Param::new(
    "btl_verbs_timeout",
    Kind::Number(1, 31),
    "19",
    "A packet is sent again after 4.096 microseconds times two to this power.",
)
.also(&["btl_openib_ib_timeout"]);
pub static RETRY_COUNT: Param = Param::new(
    "btl_verbs_retry_count",
    Kind::Number(0, 7),
    "6",
    "How often a packet is sent again before its path counts as dead. Soft-RoCE takes 7 to mean for ever.",
)
.also(&["btl_openib_ib_retry_count"]);
pub static CONNECT_TIMEOUT: Param = Param::new(
    "btl_verbs_connect_timeout",
    Kind::Number(1, 1 << 20),
    "8",
    "Seconds for a peer to acknowledge its first message, which it does even outside MPI.",
);
pub static EAGER_LIMIT: Param = Param::new(
    "btl_verbs_eager_limit",
    Kind::Number(256, 1 << 20),
    "16K",
    "The longest message that is sent before its receiver asks for it, and the size of each buffer. All ranks need \
     the same value.",
)
.also(&["btl_openib_eager_limit"]);
pub static RECEIVE_BUFFERS: Param = Param::new(
    "btl_verbs_receive_buffers",
    Kind::Number(32, 16 << 10),
    "768",
    "The receive buffers of a port, which all peers share. Unless it is set, a low memlock limit makes them fewer.",
);
pub static MAX_CONNECTIONS: Param = Param::new(
    "btl_verbs_max_connections",
    Kind::Number(0, 16 << 10),
    "128",
    "The most peers that have a queue pair on one port of one rank. All others are reached by datagrams.",
);
pub static CONNECT_THRESHOLD: Param = Param::new(
    "btl_verbs_connect_threshold",
    Kind::Number(1, 1 << 30),
    "16",
    "How many messages, or KiB, are sent to a peer in datagrams before it is given a queue pair.",
);
pub static IDLE_TIMEOUT: Param = Param::new(
    "btl_verbs_idle_timeout",
    Kind::Number(1, 1 << 30),
    "1000",
    "Milliseconds after which a silent peer may lose its queue pair and ring to a busy one that has none.",
);
pub static USE_EAGER_RDMA: Param = Param::new(
    "btl_verbs_use_eager_rdma",
    Kind::Tristate,
    "auto",
    "Whether busy peers write small messages straight into a polled ring. That is safe only where the last byte of a \
     write lands last; auto asks the driver about each queue pair, unless a device file says no.",
)
.also(&["btl_openib_use_eager_rdma"]);
pub static EAGER_RDMA_THRESHOLD: Param = Param::new(
    "btl_verbs_eager_rdma_threshold",
    Kind::Number(1, 1 << 30),
    "16",
    "How many small messages a peer sends before it is given a ring.",
)
.also(&["btl_openib_eager_rdma_threshold"]);
pub static MAX_EAGER_RDMA: Param =
    Param::new("btl_verbs_max_eager_rdma", Kind::Number(0, 1024), "16", "The most peers that have a ring on one port.")
        .also(&["btl_openib_max_eager_rdma"]);
pub static EAGER_RDMA_NUM: Param =
    Param::new("btl_verbs_eager_rdma_num", Kind::Number(2, 1024), "64", "The slots of a ring, of 1 KiB each.")
        .also(&["btl_openib_eager_rdma_num"]);
pub static DEVICE_FILES: Param = Param::new(
    "btl_verbs_device_param_files",
    Kind::Text,
    "",
    "Device files, divided by colons or commas. They override the built-in entries, and an earlier file a later one.",
)
.also(&["btl_openib_device_param_files"]);

pub static ALL: &[&Param] = &[
    &IF_INCLUDE,
    &IF_EXCLUDE,
    &MAX_PORTS,
    &ROUTED,
    &GID_INDEX,
    &PKEY,
    &SERVICE_LEVEL,
    &TRAFFIC_CLASS,
    &TIMEOUT,
    &RETRY_COUNT,
    &CONNECT_TIMEOUT,
    &EAGER_LIMIT,
    &RECEIVE_BUFFERS,
    &MAX_CONNECTIONS,
    &CONNECT_THRESHOLD,
    &IDLE_TIMEOUT,
    &USE_EAGER_RDMA,
    &EAGER_RDMA_THRESHOLD,
    &MAX_EAGER_RDMA,
    &EAGER_RDMA_NUM,
    &DEVICE_FILES,
];
