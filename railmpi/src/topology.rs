//! Communicators whose ranks have neighbours.

use std::ops::Deref;

use railmpi_mpi::{Cartesian, Class, DistGraph, balanced_dims};

use crate::envelope::narrow;
use crate::{Comm, Error, Result};

/// One dimension of a [`Grid`]. A length of zero asks for one that balances the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// This many ranks, with nobody beyond the ends.
    Open(usize),
    /// This many ranks in a ring.
    Periodic(usize),
}

/// A communicator whose ranks form a grid, in row-major order.
///
/// Its neighbours are, for each axis, the rank before and the rank after. The block of a missing one is left alone.
#[derive(Debug)]
pub struct Grid(Comm);

/// # Topologies
impl Comm {
    /// Arranges all ranks in a grid. Collective.
    pub fn grid(&self, axes: &[Axis]) -> Result<Grid> {
        let mut lengths: Vec<_> = axes.iter().map(|&(Axis::Open(len) | Axis::Periodic(len))| narrow(len)).collect();
        balanced_dims(narrow(self.size()), &mut lengths).map_err(Error::of)?;
        let axes = lengths.into_iter().zip(axes.iter().map(|axis| matches!(axis, Axis::Periodic(_))));
        let grid = self.collectively(|raw| raw.create_cartesian(Cartesian::new(axes)?))?;
        grid.map(|raw| Grid(Self::new(raw))).ok_or_else(|| Error::new(Class::Dims, "the grid leaves this rank out"))
    }

    /// A communicator in which this rank's neighbours are those that it receives from and sends to. Collective.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let [sources, destinations] = [sources, destinations].map(|ranks| ranks.iter().copied().map(narrow).collect());
        self.collectively(|raw| raw.create_adjacent_graph(DistGraph { sources, destinations, weights: None }))
            .map(Self::new)
    }
}

impl Grid {
    fn layout(&self) -> &Cartesian {
        self.raw.cartesian().expect("it was made as a grid")
    }

    /// The length of each axis.
    pub fn lengths(&self) -> Vec<usize> {
        self.layout().axes().iter().map(|(len, _)| *len).collect()
    }

    /// Where a rank is.
    pub fn coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        self.layout().coordinates(narrow(rank)).map_err(Error::of)
    }

    /// The rank at these coordinates, one for each axis.
    pub fn rank_at(&self, coordinates: &[usize]) -> Result<usize> {
        if coordinates.len() != self.layout().axes().len() {
            return Err(Error::new(Class::Dims, "there must be one coordinate for each axis"));
        }
        self.layout().rank_at(&coordinates.iter().copied().map(narrow).collect::<Vec<_>>()).map_err(Error::of)
    }

    /// The ranks that are `distance` before and after this one along an axis.
    pub fn shift(&self, axis: usize, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        let (before, after) = self.layout().shift(self.rank(), narrow(axis), distance).map_err(Error::of)?;
        Ok((before.0.try_into().ok(), after.0.try_into().ok()))
    }

    /// The grid through this rank that has only these axes, such as its row. Collective.
    pub fn slice(&self, axes: &[usize]) -> Result<Self> {
        let mut kept = vec![false; self.layout().axes().len()];
        for &axis in axes {
            *kept.get_mut(axis).ok_or_else(|| Error::new(Class::Dims, format_args!("there is no axis {axis}")))? = true;
        }
        self.collectively(|raw| raw.cartesian_slice(&kept)).map(|raw| Self(Comm::new(raw)))
    }
}

impl Deref for Grid {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}
