//! What a rail says about itself, so that the engine can choose among rails and protocols.

bitflags::bitflags! {
    /// The abilities of a rail beyond sending frames.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// [`Rdma::put`](crate::Rdma::put) works.
        const PUT = 1;
        /// [`Rdma::get`](crate::Rdma::get) works.
        const GET = 1 << 1;
        /// [`Rdma::atomic`](crate::Rdma::atomic) works.
        const ATOMICS = 1 << 2;
        /// One-sided operations advance only while the target polls.
        const EMULATED_RDMA = 1 << 3;
        /// The calling processor does the copy of a one-sided operation, and registration is free.
        const CPU_COPY = 1 << 4;
        /// The port may reach ports on other subnets. Two hosts try that only if they have no subnet in common.
        const ROUTED = 1 << 5;
        /// A put completes only once the target's adapter has its bytes, so the loss of the rail cannot undo it.
        const CONFIRMED_PUT = 1 << 6;
        /// A put *to* this rail completes only once nothing can arrive here before its bytes, so no get need follow it.
        const DELIVERED_PUT = 1 << 7;
        /// A process whose endpoint was closed can be connected afresh, and nothing of the old endpoint arrives there.
        const RECONNECTS = 1 << 8;
        /// The port is opened by its first [`Btl::connect`](crate::Btl::connect). It has no address, and only calls others.
        const ON_DEMAND = 1 << 9;
    }
}

/// A path that is more than this many times slower than another to the same peer carries nothing.
pub const FAR_SLOWER: u32 = 4;

/// The limits and costs of one rail.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Caps {
    /// The plugin's name. Only rails of one plugin are paired.
    pub plugin: &'static str,
    /// The port's name for people, such as `eth0` or `mlx5_0:1`.
    pub port: String,
    /// What else a person may want to know about the port, such as its network address.
    pub details: String,
    /// What the rail can do.
    pub features: Features,
    /// Of the plugins that reach a peer, only the one with the highest priority is used.
    /// `self` has 1000, `sm` 900, `verbs` 600 (400 beside an adapter that is built for `ofi`), `ofi` 500 and `tcp` 100.
    pub priority: u32,
    /// Ports are paired within a subnet: the first of one process with the first of the other, and so on.
    pub subnet: u128,
    /// The longest body that can be sent in one frame. It is at least 256.
    pub max_frame: usize,
    /// The longest message that should be sent before its receiver has asked for it. At most `max_frame`.
    pub eager_limit: usize,
    /// The most bytes that one put or get should move.
    pub max_transfer: usize,
    /// A transfer of at most this many bytes needs no local registration: the rail ignores its `region`.
    pub max_unregistered: usize,
    /// The rough time that a small frame takes, in nanoseconds.
    pub latency_ns: u32,
    /// The rough bandwidth in megabytes per second.
    pub bandwidth_mbs: u32,
    /// The NUMA node that the port is attached to, if that is known.
    pub numa_node: Option<u32>,
}

impl Caps {
    /// A rail with no features and modest costs, for the plugin to adjust.
    pub fn new(plugin: &'static str, port: impl Into<String>, max_frame: usize) -> Self {
        Self {
            plugin,
            port: port.into(),
            details: String::new(),
            features: Features::empty(),
            priority: 200,
            subnet: 0,
            max_frame,
            eager_limit: max_frame,
            max_transfer: 1 << 20,
            max_unregistered: 0,
            latency_ns: 10_000,
            bandwidth_mbs: 1000,
            numa_node: None,
        }
    }
}
