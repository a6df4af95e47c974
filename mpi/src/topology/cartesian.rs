//! Grids, in which ranks count along the last dimension first.

use std::sync::Arc;

use crate::{Comm, Rank, Result, Topology, bail, ensure};

/// A grid.
#[derive(Clone, Debug)]
pub struct Cartesian {
    /// The length of each dimension, and whether it wraps around.
    axes: Vec<(usize, bool)>,
}

impl Cartesian {
    /// A grid with these lengths, each with whether it wraps around.
    pub fn new(axes: impl IntoIterator<Item = (i32, bool)>) -> Result<Self> {
        let checked = |(len, wraps): (i32, bool)| {
            ensure!(len >= 0, Dims, "a dimension has length {len}");
            Ok((len as usize, wraps))
        };
        Ok(Self { axes: axes.into_iter().map(checked).collect::<Result<_>>()? })
    }

    /// The length of each dimension, and whether it wraps around.
    pub fn axes(&self) -> &[(usize, bool)] {
        &self.axes
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.stride_before(0)
    }

    /// The number of ranks in the dimensions from this one on.
    fn stride_before(&self, dimension: usize) -> usize {
        self.axes[dimension..].iter().fold(1, |size: usize, (len, _)| size.saturating_mul(*len))
    }

    /// Where a rank is.
    pub fn coordinates(&self, rank: i32) -> Result<Vec<usize>> {
        ensure!((rank as usize) < self.size(), Rank, "rank {rank} is not in a grid of {}", self.size());
        Ok((0..self.axes.len()).map(|dimension| self.coordinate(rank as usize, dimension)).collect())
    }

    fn coordinate(&self, rank: usize, dimension: usize) -> usize {
        rank / self.stride_before(dimension + 1) % self.axes[dimension].0
    }

    fn wrapped(&self, dimension: usize, coordinate: i64) -> Option<usize> {
        let (len, wraps) = self.axes[dimension];
        (wraps || (0..len as i64).contains(&coordinate)).then(|| coordinate.rem_euclid(len as i64) as usize)
    }

    /// The rank at these coordinates, one for each dimension.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<usize> {
        ensure!(coordinates.len() == self.axes.len(), Arg, "the grid has {} dimensions", self.axes.len());
        coordinates.iter().enumerate().try_fold(0, |rank, (dimension, &coordinate)| {
            let Some(place) = self.wrapped(dimension, coordinate.into()) else {
                bail!(Arg, "coordinate {coordinate} is outside dimension {dimension}, which is not periodic")
            };
            Ok(rank * self.axes[dimension].0 + place)
        })
    }

    fn step(&self, rank: usize, dimension: usize, distance: i64) -> Option<usize> {
        let (here, stride) = (self.coordinate(rank, dimension), self.stride_before(dimension + 1));
        Some(rank - here * stride + self.wrapped(dimension, here as i64 + distance)? * stride)
    }

    /// The ranks this far before and after a rank in one dimension.
    pub fn shift(&self, rank: usize, dimension: i32, distance: i32) -> Result<(Rank, Rank)> {
        ensure!(!self.axes.is_empty(), Topology, "a grid with no dimension has no neighbours");
        ensure!((dimension as usize) < self.axes.len(), Arg, "the grid has no dimension {dimension}");
        let [before, after] =
            [-1, 1].map(|sign| Rank::or_null(self.step(rank, dimension as usize, sign * i64::from(distance))));
        Ok((before, after))
    }

    pub(super) fn neighbors(&self, rank: usize) -> Vec<Option<usize>> {
        (0..self.axes.len())
            .flat_map(|dimension| [-1, 1].map(|distance| self.step(rank, dimension, distance)))
            .collect()
    }
}

impl Comm {
    /// Arranges the first ranks in a grid. The others get no communicator.
    pub fn create_cartesian(&self, grid: Cartesian) -> Result<Option<Arc<Self>>> {
        self.first_ranks(grid.size(), Topology::Cartesian(grid))
    }

    /// Its grid.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        let Some(Topology::Cartesian(grid)) = self.topology() else {
            bail!(Topology, "{} has no Cartesian topology", self.label())
        };
        Ok(grid)
    }

    /// The slice of the grid through this rank, in the dimensions that are kept.
    pub fn cartesian_slice(&self, kept: &[bool]) -> Result<Arc<Self>> {
        let grid = self.cartesian()?;
        ensure!(kept.len() == grid.axes.len(), Arg, "the grid has {} dimensions", grid.axes.len());
        let dropped = (0..kept.len()).filter(|&dimension| !kept[dimension]);
        let color = dropped
            .fold(0, |color, dimension| color * grid.axes[dimension].0 + grid.coordinate(self.rank(), dimension));
        let axes = grid.axes.iter().zip(kept).filter(|(_, kept)| **kept).map(|(axis, _)| *axis).collect();
        let slice = self.split(Some(color as u64), 0)?.expect("a rank with a color gets a communicator");
        Ok(slice.with_topology(Topology::Cartesian(Cartesian { axes })))
    }
}

/// Fills the zeros of `dims` with falling lengths that are as close together as they can be, for a grid of `ranks`.
pub fn balanced_dims(ranks: i32, dims: &mut [i32]) -> Result<()> {
    ensure!(ranks > 0, Arg, "a grid cannot have {ranks} ranks");
    ensure!(dims.iter().all(|&len| len >= 0), Dims, "a dimension has a negative length");
    let given = dims.iter().filter(|&&len| len != 0).fold(1i64, |product, &len| product.saturating_mul(len.into()));
    let open = dims.iter().filter(|&&len| len == 0).count();
    let rest = i64::from(ranks) / given;
    ensure!(
        rest * given == ranks.into() && (open != 0 || rest == 1),
        Dims,
        "the given lengths do not make a grid of {ranks}"
    );
    let small = (1..=rest.isqrt()).filter(|divisor| rest % divisor == 0);
    let mut divisors: Vec<i64> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = None;
    factorize(rest, open, &divisors, &mut Vec::new(), &mut best);
    dims.iter_mut()
        .filter(|len| **len == 0)
        .zip(best.unwrap_or_default())
        .for_each(|(len, factor)| *len = factor as i32);
    Ok(())
}

/// Extends `chosen` by `count` falling factors of `rest`, and keeps the outcome with the least spread, and of those
/// the one whose smallest factors are largest.
fn factorize(rest: i64, count: usize, divisors: &[i64], chosen: &mut Vec<i64>, best: &mut Option<Vec<i64>>) {
    let spread = |factors: &[i64]| factors.first().zip(factors.last()).map_or(0, |(most, least)| most - least);
    if rest == 1 || count == 0 {
        let whole = [chosen.as_slice(), &vec![1; count]].concat();
        if rest == 1
            && best.as_ref().is_none_or(|best| {
                spread(&whole).cmp(&spread(best)).then(best.iter().rev().cmp(whole.iter().rev())).is_lt()
            })
        {
            *best = Some(whole);
        }
        return;
    }
    let most = chosen.last().copied().unwrap_or(rest);
    let large_enough = |factor: i64| factor.checked_pow(count as u32).is_none_or(|power| power >= rest);
    for &factor in divisors.iter().filter(|&&factor| factor <= most && rest % factor == 0 && large_enough(factor)) {
        chosen.push(factor);
        if best.as_ref().is_none_or(|best| spread(chosen) <= spread(best)) {
            factorize(rest / factor, count - 1, divisors, chosen, best);
        }
        chosen.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dimensions_are_as_close_together_as_they_can_be() {
        let cases: [(i32, &[i32], &[i32]); 5] = [
            (72, &[0, 0], &[9, 8]),
            (7, &[0, 0], &[7, 1]),
            (6, &[0, 3, 0], &[2, 3, 1]),
            (1, &[], &[]),
            (360, &[0; 3], &[10, 6, 6]),
        ];
        for (ranks, given, expected) in cases {
            let mut dims = given.to_vec();
            balanced_dims(ranks, &mut dims).unwrap();
            assert_eq!(dims, expected);
        }
        assert!(balanced_dims(7, &mut [0, 3, 0]).is_err());
    }
}
