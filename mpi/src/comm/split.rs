//! Splitting a communicator by color.
//!
//! A few ranks, or two groups, tell each other their wishes. Among many, each color has an *owner*, who alone hears of
//! its ranks and sorts them. The list then goes down a tree of those, so no rank hears of another color's.

use std::sync::Arc;

use railmpi_collectives::{self as coll, Channel, Tree};

use super::create::hash_of;
use super::registry::{BOOTSTRAP, CommId, Reservation};
use super::{Comm, CommChannel, FEW, Side};
use crate::{Class, Error, Result};

/// What a rank tells others.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Wish {
    color: u64,
    key: i32,
    /// [`BOOTSTRAP`] for a rank that joins nothing.
    id: CommId,
}

/// One of a part, by its rank in the whole.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Member {
    rank: u32,
    id: CommId,
}

/// What an owner tells each of its ranks.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Seat {
    rank: u32,
    size: u32,
    /// The rank of the whole from which the list comes.
    source: u32,
}

/// The members of each color, by key and then by rank. `wishes` are in the order of their ranks.
fn parts(wishes: impl Iterator<Item = (usize, Wish)>) -> Vec<Vec<Member>> {
    let mut wishes: Vec<_> = wishes.filter(|(_, wish)| wish.id != BOOTSTRAP).collect();
    wishes.sort_by_key(|(_, wish)| (wish.color, wish.key));
    let member = |&(rank, wish): &(usize, Wish)| Member { rank: rank as u32, id: wish.id };
    wishes.chunk_by(|one, next| one.1.color == next.1.color).map(|part| part.iter().map(member).collect()).collect()
}

fn part_among(wishes: Vec<Wish>, color: u64) -> Vec<Member> {
    parts(wishes.into_iter().enumerate().filter(|(_, wish)| wish.color == color)).pop().unwrap_or_default()
}

fn confused() -> Error {
    Error::new(Class::Intern, "the ranks are not all in MPI_Comm_split")
}

fn read<T: bytemuck::Pod>(bytes: &[u8]) -> Result<T> {
    bytemuck::try_pod_read_unaligned(bytes).map_err(|_| confused())
}

impl CommChannel<'_> {
    async fn part_by_owner(&self, wish: Wish) -> Result<Vec<Member>> {
        let owner = (hash_of(wish.color) % self.size() as u64) as usize;
        let call = (wish.id != BOOTSTRAP).then_some((owner, bytemuck::bytes_of(&wish)));
        let heard = coll::route(self, call.as_slice()).await?.into_iter().map(|(from, wish)| Ok((from, read(&wish)?)));
        let owned = parts(heard.collect::<Result<Vec<_>>>()?.into_iter());
        let mut seats = Vec::new();
        for part in &owned {
            seats.extend(part.iter().enumerate().map(|(rank, member)| {
                let source = Tree::new(rank, part.len(), 0).parent().map_or(self.rank as u32, |it| part[it].rank);
                (member.rank as usize, Seat { rank: rank as u32, size: part.len() as u32, source })
            }));
        }
        let seats: Vec<_> = seats.iter().map(|(to, seat)| (*to, bytemuck::bytes_of(seat))).collect();
        let seat = coll::route(self, &seats).await?.pop().map(|(_, seat)| read::<Seat>(&seat)).transpose()?;
        let Seat { rank, size, source } = seat.unwrap_or(Seat { rank: 0, size: 0, source: 0 });
        let (rank, size, source) = (rank as usize, size as usize, source as usize);
        if size > self.size() || source >= self.size() {
            return Err(confused());
        }
        let lists = owned.into_iter().map(|part| (part[0].rank as usize, part)).collect();
        let part: Vec<Member> = self.pass_on(lists, seat.map(|_| (source, size))).await?;
        if part.iter().any(|member| member.rank as usize >= self.size()) {
            return Err(confused());
        }
        if seat.is_some() {
            let children = Tree::new(rank, size, 0).children().rev().map(|(child, _)| part[child].rank as usize);
            self.send_to_each(children.collect(), &part).await?;
        }
        Ok(part)
    }
}

impl Side {
    fn part(&self, members: &[Member]) -> Result<Self> {
        let ids: Vec<CommId> = members.iter().map(|member| member.id).collect();
        let group = members.iter().map(|member| self.group.peer(member.rank as usize)).collect();
        Self::with_ids(group, &ids)
    }
}

impl Comm {
    /// One communicator for each color, with ranks in the order of their keys. A rank with no color gets none.
    pub fn split(&self, color: Option<u64>, key: i32) -> Result<Option<Arc<Self>>> {
        let own = color.map(|_| Reservation::new(self.mpi()));
        let wish = Wish { color: color.unwrap_or(0), key, id: own.as_ref().map_or(BOOTSTRAP, |own| own.id) };
        let (near, far) = self.collectively("MPI_Comm_split", async |channels| {
            if self.size() > FEW && !self.is_inter() {
                return Ok((Box::pin(channels.local.part_by_owner(wish)).await?, None));
            }
            let (near, far) = channels.gather_all(wish).await?;
            Ok((part_among(near, wish.color), far.map(|far| part_among(far, wish.color))))
        })?;
        let Some(own) = own.filter(|_| !near.is_empty() && far.as_ref().is_none_or(|far| !far.is_empty())) else {
            return Ok(None);
        };
        let remote = far.map(|far| self.peers.part(&far)).transpose()?;
        Ok(Some(Self::assemble(own, self.local().part(&near)?, remote, self.neighbours.clone())))
    }
}
