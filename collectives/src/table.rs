//! The one table that chooses algorithms, and every threshold.
//!
//! A choice rests only on what all ranks of a team know alike. The first rule whose limits hold and whose algorithm
//! applies wins; the last rule of each operation always does.

use Algorithm::*;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The bytes that pass through shared memory per round: few, so that writer and readers overlap within the cache.
pub(crate) const SHARED_CHUNK: usize = 32 * KIB;
/// The same for a reduction that all ranks share, which takes two rounds.
pub(crate) const SHARED_SPLIT_CHUNK: usize = 256 * KIB;
/// The same where ranks outnumber cores, and a round may cost each of them a context switch.
pub(crate) const OVERSUBSCRIBED_CHUNK: usize = 512 * KIB;
/// Results that come to this much on a host would not stay in its cache, and so are written past it.
pub(crate) const UNCACHED_BYTES: usize = 16 * MIB;
/// The bytes per message of a pipelined broadcast or reduction.
pub(crate) const PIPELINE_SEGMENT: usize = 128 * KIB;
/// The bytes of each operand that are reduced at a time, so that partial results stay in the cache.
pub(crate) const FOLD_SEGMENT: usize = 16 * KIB;
/// The bytes per message of a segmented ring, and of a split reduction.
pub(crate) const RING_SEGMENT: usize = 512 * KIB;

/// Up to here a block of an uneven all-to-all passes through an area. Its one round lets no reader overlap with the writer,
/// which costs nothing where ranks outnumber cores.
pub(crate) fn longest_uneven_block(oversubscribed: bool, long_blocks: bool) -> usize {
    match (oversubscribed, long_blocks) {
        (false, _) => SHARED_WHOLE_BYTES,
        (true, false) => SINGLE_COPY_BYTES,
        (true, true) => SHARED_BLOCK_BYTES,
    }
}

/// Beyond this, the ranks of an intercommunicator share out a reduction and its way to the other group.
pub(crate) const SPOKESMAN_BYTES: usize = 256 * KIB;
/// So many ranks are served directly although the lengths of their blocks differ, which a tree would have to pass on.
pub(crate) const DIRECT_RANKS: usize = 32;
/// Up to here a block of an all-to-all may travel with others between its two hosts.
pub(crate) const BUNDLED_BLOCK_BYTES: usize = BRUCK_BLOCK_BYTES;

/// Up to here a block travels along a tree, where no rank then holds more than 16 MiB.
pub(crate) fn relayed_block_bytes(ranks: usize) -> usize {
    LATENCY_BYTES.min(16 * MIB / ranks)
}

/// Up to here, every receiver reduces all operands in shared memory by itself.
const SHARED_WHOLE_BYTES: usize = 2 * KIB;
/// With so few ranks, sharing out a reduction saves no traffic.
const SHARED_WHOLE_RANKS: usize = 2;
/// Beyond this it still halves the arithmetic, which pays for the second round.
const SHARED_PAIR_BYTES: usize = 16 * KIB;
/// Larger messages may be copied once instead of twice, which pays where each goes to only one rank.
const SINGLE_COPY_BYTES: usize = 32 * KIB;
/// Larger blocks go as messages, which can be copied once instead of twice.
const SHARED_BLOCK_BYTES: usize = 256 * KIB;
/// Where ranks outnumber cores, one round of messages between all pairs beats several dependent rounds.
const ALL_PAIRS_RANKS: usize = 16;
/// There a reduction through one rank also gets by with one turn on a core for each, and needs far fewer messages.
const STAR_RANKS: usize = 64;
const STAR_BYTES: usize = 512;
/// A root serves so many ranks faster by itself than through a tree.
const FLAT_RANKS: usize = 8;
/// Up to here, the number of rounds matters more than the bytes moved.
const LATENCY_BYTES: usize = 16 * KIB;
/// Up to here, logarithmic algorithms beat rings.
const LOGARITHMIC_BYTES: usize = 512 * KIB;
/// A pipeline fills too slowly beyond so many ranks.
const PIPELINE_RANKS: usize = 8;
const UNSEGMENTED_BYTES: usize = 4 * MIB;
const BRUCK_BLOCK_BYTES: usize = 256;
const LINEAR_BLOCK_BYTES: usize = 32 * KIB;
/// Beyond so many ranks, too many transfers would be open at once.
const LINEAR_RANKS: usize = 256;

macro_rules! algorithms {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Algorithm { $($variant,)* }

        impl Algorithm {
            pub const ALL: &[Self] = &[$($variant),*];

            pub const fn name(self) -> &'static str {
                match self { $($variant => $name,)* }
            }
        }
    };
}

algorithms! {
    Binomial "binomial",
    Bruck "bruck",
    Dissemination "dissemination",
    Linear "linear",
    NeighborExchange "neighbor_exchange",
    Pairwise "pairwise",
    Pipeline "pipeline",
    RecursiveDoubling "recursive_doubling",
    RecursiveHalving "recursive_halving",
    Ring "ring",
    ScatterAllgather "scatter_allgather",
    ScatterGather "scatter_gather",
    SegmentedRing "segmented_ring",
    Shared "shared",
    SharedSplit "shared_split",
    Split "split",
    Star "star",
    TwoLevel "two_level",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Alltoallv,
    Reduce,
    Allreduce,
    ReduceScatter,
    Gatherv,
    Scatterv,
    Scan,
}

pub(crate) struct Facts {
    pub ranks: usize,
    /// Of one block for gather, scatter, allgather (the mean) and alltoall; else of all data.
    pub bytes: usize,
    pub commutative: bool,
    pub oversubscribed: bool,
    /// The team has an area whose slots can hold the least that a round carries.
    pub shared: bool,
    /// That area beats messages for long blocks too.
    pub long_blocks: bool,
    /// The team spans hosts, some with several ranks, and may work host by host.
    pub nested: bool,
    /// Each host holds one range of ranks.
    pub consecutive: bool,
    /// The team is within one host, where another call may find an area.
    pub local: bool,
}

#[derive(Clone, Copy)]
struct Rule {
    algorithm: Algorithm,
    bytes: usize,
    ranks: usize,
    only_oversubscribed: bool,
    only_with_a_core_each: bool,
    only_long_blocks: bool,
    only_between_hosts: bool,
    only_within_host: bool,
}

const fn rule(algorithm: Algorithm) -> Rule {
    Rule {
        algorithm,
        bytes: usize::MAX,
        ranks: usize::MAX,
        only_oversubscribed: false,
        only_with_a_core_each: false,
        only_long_blocks: false,
        only_between_hosts: false,
        only_within_host: false,
    }
}

impl Rule {
    const fn bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    const fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    const fn oversubscribed(self) -> Self {
        Self { only_oversubscribed: true, ..self }
    }

    const fn with_a_core_each(self) -> Self {
        Self { only_with_a_core_each: true, ..self }
    }

    const fn long_blocks(self) -> Self {
        Self { only_long_blocks: true, ..self }
    }

    /// For a reduction whose order is not that of [`order`](crate::order), and so not the area's.
    const fn between_hosts(self) -> Self {
        Self { only_between_hosts: true, ..self }
    }

    /// For a reduction that is chosen because its order is the area's.
    const fn within_host(self) -> Self {
        Self { only_within_host: true, ..self }
    }

    #[inline(always)]
    fn holds(&self, facts: &Facts) -> bool {
        facts.bytes <= self.bytes
            && facts.ranks <= self.ranks
            && !(if facts.oversubscribed { self.only_with_a_core_each } else { self.only_oversubscribed })
            && (facts.long_blocks || !self.only_long_blocks)
            && !(if facts.local { self.only_between_hosts } else { self.only_within_host })
    }
}

const ALL_PAIRS: Rule = rule(Linear).ranks(ALL_PAIRS_RANKS).oversubscribed();
const ONE_TURN: Rule = rule(Star).bytes(STAR_BYTES).ranks(STAR_RANKS).oversubscribed();

const BARRIER: &[Rule] = &[rule(Shared), rule(TwoLevel), ALL_PAIRS, rule(Dissemination)];
const BCAST: &[Rule] = &[
    rule(Shared).bytes(SHARED_BLOCK_BYTES),
    rule(Shared).oversubscribed(),
    rule(Binomial).ranks(2),
    rule(Shared),
    rule(TwoLevel),
    rule(Binomial).bytes(LOGARITHMIC_BYTES),
    rule(Pipeline).ranks(PIPELINE_RANKS),
    rule(ScatterAllgather),
];
const ROOTED: &[Rule] = &[
    rule(Linear).ranks(FLAT_RANKS),
    rule(Binomial).bytes(LATENCY_BYTES).ranks(DIRECT_RANKS),
    rule(TwoLevel).bytes(LATENCY_BYTES),
    rule(Binomial).bytes(LATENCY_BYTES),
    rule(Linear),
];
const ROOTED_VARYING: &[Rule] = &[rule(Linear).ranks(DIRECT_RANKS), rule(TwoLevel), rule(Linear)];
const ALLGATHER: &[Rule] = &[
    rule(Shared).bytes(SHARED_BLOCK_BYTES),
    rule(Shared).oversubscribed(),
    rule(TwoLevel).bytes(LATENCY_BYTES),
    rule(Linear).ranks(2),
    ALL_PAIRS,
    rule(RecursiveDoubling).bytes(LATENCY_BYTES),
    rule(Bruck).bytes(LATENCY_BYTES),
    rule(NeighborExchange).bytes(LOGARITHMIC_BYTES),
    rule(Ring),
];
const ALLTOALL: &[Rule] = &[
    rule(Shared).bytes(SINGLE_COPY_BYTES),
    rule(Shared).bytes(SHARED_BLOCK_BYTES).long_blocks(),
    rule(TwoLevel).bytes(BRUCK_BLOCK_BYTES),
    rule(Linear).ranks(ALL_PAIRS_RANKS),
    rule(Bruck).bytes(BRUCK_BLOCK_BYTES),
    rule(Linear).bytes(LINEAR_BLOCK_BYTES).ranks(LINEAR_RANKS),
    rule(Pairwise),
];
const ALLTOALLV: &[Rule] = &[
    rule(Shared).ranks(LINEAR_RANKS),
    rule(Linear).ranks(DIRECT_RANKS),
    rule(TwoLevel),
    rule(Linear).ranks(LINEAR_RANKS),
    rule(Pairwise),
];
const REDUCE: &[Rule] = &[
    rule(Shared).bytes(SHARED_WHOLE_BYTES),
    rule(Shared).ranks(SHARED_WHOLE_RANKS),
    rule(SharedSplit),
    rule(TwoLevel),
    rule(Binomial).bytes(LOGARITHMIC_BYTES),
    rule(Pipeline).ranks(PIPELINE_RANKS).between_hosts(),
    rule(ScatterGather).between_hosts(),
    rule(Split).ranks(LINEAR_RANKS),
    rule(Binomial),
];
const ALLREDUCE: &[Rule] = &[
    rule(Shared).bytes(SHARED_WHOLE_BYTES),
    rule(Shared).bytes(SHARED_PAIR_BYTES).ranks(SHARED_WHOLE_RANKS),
    rule(SharedSplit),
    rule(TwoLevel),
    rule(RecursiveDoubling).bytes(LATENCY_BYTES).ranks(2),
    ONE_TURN,
    rule(RecursiveDoubling).bytes(LATENCY_BYTES),
    rule(ScatterAllgather).bytes(LOGARITHMIC_BYTES),
    rule(Ring).bytes(UNSEGMENTED_BYTES).between_hosts(),
    rule(SegmentedRing).between_hosts(),
    rule(Split).ranks(LINEAR_RANKS),
    rule(ScatterAllgather),
];
const REDUCE_SCATTER: &[Rule] = &[
    rule(Shared).ranks(DIRECT_RANKS),
    rule(Split).ranks(DIRECT_RANKS).within_host(),
    rule(TwoLevel).bytes(LOGARITHMIC_BYTES),
    rule(RecursiveHalving).bytes(LOGARITHMIC_BYTES),
    rule(Ring),
    rule(Pairwise),
];
/// With messages the lower ranks can run any number of scans ahead, which saves turns on a shared core.
const SCAN: &[Rule] =
    &[rule(Shared).bytes(SHARED_WHOLE_BYTES).with_a_core_each(), rule(TwoLevel), rule(RecursiveDoubling)];

impl Operation {
    /// In the order of their discriminants, each with its name.
    pub const ALL: [(Self, &str); 13] = [
        (Self::Barrier, "barrier"),
        (Self::Bcast, "bcast"),
        (Self::Gather, "gather"),
        (Self::Scatter, "scatter"),
        (Self::Allgather, "allgather"),
        (Self::Alltoall, "alltoall"),
        (Self::Alltoallv, "alltoallv"),
        (Self::Reduce, "reduce"),
        (Self::Allreduce, "allreduce"),
        (Self::ReduceScatter, "reduce_scatter"),
        (Self::Gatherv, "gatherv"),
        (Self::Scatterv, "scatterv"),
        (Self::Scan, "scan"),
    ];

    #[inline(always)]
    fn rules(self) -> &'static [Rule] {
        match self {
            Self::Barrier => BARRIER,
            Self::Bcast => BCAST,
            Self::Gather | Self::Scatter => ROOTED,
            Self::Allgather => ALLGATHER,
            Self::Alltoall => ALLTOALL,
            Self::Alltoallv => ALLTOALLV,
            Self::Reduce => REDUCE,
            Self::Allreduce => ALLREDUCE,
            Self::ReduceScatter => REDUCE_SCATTER,
            Self::Gatherv | Self::Scatterv => ROOTED_VARYING,
            Self::Scan => SCAN,
        }
    }

    #[inline(always)]
    fn allows(self, algorithm: Algorithm, facts: &Facts) -> bool {
        match algorithm {
            Shared | SharedSplit => facts.shared,
            TwoLevel => match self {
                Self::Gather | Self::Gatherv | Self::Scatter | Self::Scatterv => !facts.local,
                Self::ReduceScatter | Self::Scan => facts.nested && facts.consecutive,
                _ => facts.nested,
            },
            RecursiveDoubling if self == Self::Allgather => facts.ranks.is_power_of_two(),
            NeighborExchange => facts.ranks.is_multiple_of(2),
            Pipeline | Ring | SegmentedRing | RecursiveHalving | ScatterGather => facts.commutative,
            _ => true,
        }
    }

    #[inline(always)]
    pub fn choose(self, forced: Option<Algorithm>, facts: &Facts) -> Algorithm {
        if let Some(algorithm) = forced.filter(|&algorithm| self.allows(algorithm, facts)) {
            return algorithm;
        }
        for rule in self.rules() {
            if rule.holds(facts) && self.allows(rule.algorithm, facts) {
                return rule.algorithm;
            }
        }
        unreachable!("the last rule always holds")
    }
}

/// One line for each operation: its algorithms and their limits, in the order in which they are tried.
pub fn table() -> impl Iterator<Item = String> {
    let describe = |rule: &Rule| {
        let limits = [
            (rule.bytes < usize::MAX).then(|| format!("to {} bytes", rule.bytes)),
            (rule.ranks < usize::MAX).then(|| format!("to {} ranks", rule.ranks)),
            rule.only_oversubscribed.then(|| "if oversubscribed".to_owned()),
            rule.only_with_a_core_each.then(|| "unless oversubscribed".to_owned()),
            rule.only_long_blocks.then(|| "where two copies beat messages".to_owned()),
            rule.only_between_hosts.then(|| "between hosts".to_owned()),
            rule.only_within_host.then(|| "within a host".to_owned()),
        ];
        limits.into_iter().flatten().fold(rule.algorithm.name().to_owned(), |text, limit| text + " " + &limit)
    };
    Operation::ALL.into_iter().map(move |(operation, name)| {
        format!("{name}: {}", operation.rules().iter().map(describe).collect::<Vec<_>>().join(", "))
    })
}
