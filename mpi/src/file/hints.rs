//! The hints of a file, and what they come to.

use super::{Direction, File};
use crate::Info;

const DEFAULTS: [(&str, &str); 2] = [("file_perm", "0666"), ("mpi_memory_alloc_kinds", "mpi,system")];
/// How many ranks of a host are aggregators, unless a hint says otherwise.
const AGGREGATORS_PER_HOST: u64 = 2;
const CHUNK: u64 = 4 << 20;
const SIEVING: [(Direction, &str); 2] = [(Direction::Read, "romio_ds_read"), (Direction::Write, "romio_ds_write")];

/// Whether a collective access takes two phases, or an independent one sieves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    Always,
    Never,
    /// Where small pieces interleave.
    Automatic,
}

impl Wish {
    const NAMES: [(Self, &str); 3] =
        [(Self::Always, "enable"), (Self::Never, "disable"), (Self::Automatic, "automatic")];

    fn of(hints: &Info, key: &str) -> Option<Self> {
        let given = hints.get(key)?.trim();
        Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(given)).map(|(wish, _)| *wish)
    }

    fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// How collective accesses are buffered.
#[derive(Clone, Copy)]
pub(super) struct Buffering {
    pub chunk: u64,
    pub aggregators: u64,
    /// For reads, and for writes.
    pub wishes: [Wish; 2],
}

impl Buffering {
    pub fn new(hints: &Info, ranks: u64, hosts: u64) -> Self {
        let number = |key| hints.number(key).filter(|&number| number != 0);
        let mut chunk = number("cb_buffer_size").unwrap_or(CHUNK).clamp(4096, 1 << 30);
        let mut aggregators = number("cb_nodes").unwrap_or(AGGREGATORS_PER_HOST * hosts).min(ranks);
        if let Some(stripe) = number("striping_unit").filter(|stripe| (4096..=1 << 30).contains(stripe)) {
            // With a known number of targets, each aggregator writes to the same ones in every round.
            let targets = number("striping_factor");
            chunk = targets.map_or((chunk / stripe).max(1) * stripe, |_| stripe);
            let suits = |count: &u64| targets.is_none_or(|it| it.is_multiple_of(*count) || count.is_multiple_of(it));
            aggregators = (1..=aggregators).rev().find(suits).unwrap_or(1);
        }
        let is_off = hints.get("collective_buffering").is_some() && !hints.is_true("collective_buffering");
        let wish = |key| Wish::of(hints, key).unwrap_or(if is_off { Wish::Never } else { Wish::Automatic });
        Self { chunk, aggregators, wishes: ["romio_cb_read", "romio_cb_write"].map(wish) }
    }

    pub fn wish(&self, direction: Direction) -> Wish {
        self.wishes[direction as usize]
    }
}

impl File {
    pub(super) fn buffering(&self) -> Buffering {
        Buffering::new(&self.hints.lock(), self.comm.size() as u64, self.comm.placement().hosts() as u64)
    }

    /// The hints in effect.
    pub fn hints(&self) -> Info {
        let (Buffering { chunk, aggregators, wishes }, given) = (self.buffering(), self.hints.lock());
        let mut hints = Info::overlay(&DEFAULTS, &given);
        hints.set("cb_buffer_size", chunk);
        hints.set("cb_nodes", aggregators);
        hints.set("collective_buffering", wishes != [Wish::Never; 2]);
        hints.set("romio_cb_read", wishes[0].name());
        hints.set("romio_cb_write", wishes[1].name());
        for (direction, key) in SIEVING {
            let wish = Wish::of(&given, key).unwrap_or(Wish::Automatic);
            hints.set(key, if self.descriptor.sieves(direction) { wish } else { Wish::Never }.name());
        }
        for key in ["striping_unit", "striping_factor"] {
            given.number(key).into_iter().for_each(|number| hints.set(key, number));
        }
        hints.set("filename", &self.name);
        hints
    }

    /// Changes the hints that `hints` has.
    pub fn set_hints(&self, hints: &Info) {
        let mut given = self.hints.lock();
        given.merge(hints);
        for (direction, key) in SIEVING {
            self.descriptor.allow_sieving(direction, Wish::of(&given, key) != Some(Wish::Never));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_follow_the_stripes() {
        let plan = |hints: &[(&str, &str)]| {
            let Buffering { chunk, aggregators, .. } = Buffering::new(&hints.iter().copied().collect(), 640, 5);
            (chunk, aggregators)
        };
        assert_eq!(plan(&[]), (4 << 20, 10));
        assert_eq!(plan(&[("striping_unit", "3000000"), ("cb_nodes", " 7 ")]), (3_000_000, 7));
        assert_eq!(plan(&[("striping_unit", "1048576"), ("striping_factor", "16")]), (1 << 20, 8));
    }
}
