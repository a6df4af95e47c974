//! Type signatures, in a form that is short enough to travel.

use std::fmt;

use railmpi_datatype::Basic;
use serde::{Deserialize, Serialize};

use crate::call::Data;

/// How many runs of one element are kept, and how many are compared.
const KEPT: usize = 64;
const COMPARED: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Signature {
    /// The first runs of one element: a basic type, and how many of it.
    runs: Vec<(u8, u64)>,
    is_cut: bool,
    count: u64,
    pub bytes: u64,
}

impl Signature {
    pub fn of(data: &Data) -> Self {
        let (mut runs, mut is_cut) = (Vec::<(u8, u64)>::new(), false);
        data.ty.signature(&mut |basic, len| match (runs.len(), runs.last_mut()) {
            (_, Some((last, so_far))) if *last == basic as u8 && !is_cut => *so_far += len as u64,
            (KEPT, _) => is_cut = true,
            _ => runs.push((basic as u8, len as u64)),
        });
        Self { runs, is_cut, count: data.count as u64, bytes: data.bytes() as u64 }
    }

    fn all_runs(&self) -> impl Iterator<Item = (u8, u64)> {
        let (factor, rounds) = if self.runs.len() == 1 { (self.count, 1) } else { (1, self.count) };
        let rounds = rounds.min(if self.is_cut { 1 } else { COMPARED as u64 }) as usize;
        let runs = self.runs.iter().cycle().take(self.runs.len() * rounds);
        runs.map(move |(basic, len)| (*basic, len.saturating_mul(factor))).filter(|(_, len)| *len != 0)
    }

    /// Whether both begin alike, as far as the shorter goes. Bytes and packed data stand for anything.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_raw = |(basic, _): &(u8, u64)| [Basic::Byte as u8, Basic::Packed as u8].contains(basic);
        if self.runs.iter().chain(&other.runs).any(is_raw) {
            return true;
        }
        let (mut ours, mut theirs) = (self.all_runs(), other.all_runs());
        let (mut left, mut right) = (ours.next(), theirs.next());
        while let (Some((one, here)), Some((other, there))) = (left, right) {
            if one != other {
                return false;
            }
            left = if here > there { Some((one, here - there)) } else { ours.next() };
            right = if there > here { Some((one, there - here)) } else { theirs.next() };
        }
        true
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.agrees_with(other)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 6;
        let run = |(basic, len): &(u8, u64)| format!("{len} {}", Basic::ALL[usize::from(*basic)].name());
        match &self.runs[..] {
            [] => write!(f, "nothing"),
            [(basic, len)] => write!(f, "{}", run(&(*basic, len.saturating_mul(self.count)))),
            runs => {
                let shown: Vec<_> = runs.iter().take(SHOWN).map(run).collect();
                write!(f, "{} of ({}{})", self.count, shown.join(", "), if runs.len() > SHOWN { ", ..." } else { "" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sequence_of_basic_types_counts() {
        let of = |runs: &[(Basic, u64)], count| Signature {
            runs: runs.iter().map(|(basic, len)| (*basic as u8, *len)).collect(),
            is_cut: false,
            count,
            bytes: 0,
        };
        let (int, double) = (Basic::Int, Basic::Double);
        assert!(of(&[(int, 2)], 3).agrees_with(&of(&[(int, 1)], 100)));
        assert!(
            of(&[(int, 1), (double, 1), (int, 1)], 2)
                .agrees_with(&of(&[(int, 1), (double, 1), (int, 2), (double, 1)], 1))
        );
        assert!(of(&[(int, 1)], 1).agrees_with(&of(&[(int, 1), (double, 1)], 5)));
        assert!(!of(&[(int, 1)], 2).agrees_with(&of(&[(int, 1), (double, 1)], 5)));
        assert!(of(&[(int, 1)], 0).agrees_with(&of(&[(double, 1)], 5)));
    }
}
