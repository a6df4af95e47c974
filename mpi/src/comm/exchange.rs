//! The collectives that the library's own protocols run on plain values.

use railmpi_collectives::{self as coll, Blocks, Channel, Operands, Reduction};
use railmpi_datatype::{Basic, Buffer, Datatype, Op};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Channels, CommChannel};
use crate::{Class, Error, Request, Result};

/// The bytes of some plain values.
///
/// # Safety
/// The values must outlive all use of the buffer.
unsafe fn view<T: bytemuck::Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller vouches for the lifetime.
    unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}

fn on_numbers(op: Op) -> Reduction {
    Reduction::builtin(op, Datatype::basic(Basic::Uint64)).expect("integers have every operation")
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("a vector takes any length")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Error::new(Class::Intern, "the ranks are not in the same collective call"))
}

/// In all of them the memory is a local that outlives its awaited transfer.
impl CommChannel<'_> {
    /// Makes `count` blocks of one value each.
    fn slots<T: bytemuck::Pod>(count: usize) -> (Vec<T>, Blocks) {
        let mut values = vec![T::zeroed(); count];
        let byte = Datatype::basic(Basic::Byte);
        // SAFETY: callers keep the vector until the collective has ended.
        let blocks = unsafe { Blocks::equal(values.as_mut_ptr().cast(), size_of::<T>(), byte) };
        (values, blocks)
    }

    /// Every rank's value.
    pub async fn gather_all<T: bytemuck::Pod>(&self, value: T) -> Result<Vec<T>> {
        let (mut values, blocks) = Self::slots(self.size());
        values[self.rank] = value;
        coll::allgather(self, None, &blocks).await?;
        Ok(values)
    }

    /// Combines the ranks' numbers, one by one.
    pub async fn combine(&self, numbers: &mut [u64], op: Op) -> Result<()> {
        // SAFETY: see above.
        let operands = unsafe { Operands::new(None, numbers.as_mut_ptr().cast(), numbers.len()) };
        Ok(coll::allreduce(self, &operands, &on_numbers(op)).await?)
    }

    /// Whether the flag is set on any rank.
    pub async fn is_anywhere(&self, flag: bool) -> Result<bool> {
        let mut flag = [flag.into()];
        self.combine(&mut flag, Op::Bor).await.map(|()| flag != [0])
    }

    /// The sum of the lower ranks' numbers.
    pub async fn sum_before(&self, number: u64) -> Result<u64> {
        let mut sum = 0u64;
        // SAFETY: see above.
        let operands = unsafe { Operands::new(Some((&raw const number).cast()), (&raw mut sum).cast(), 1) };
        coll::exscan(self, &operands, &on_numbers(Op::Sum)).await?;
        Ok(if self.rank == 0 { 0 } else { sum })
    }

    /// The value of the lowest rank of this host.
    pub async fn first_on_host<T: bytemuck::Pod>(&self, value: T) -> Result<T> {
        let mut value = [value];
        // SAFETY: see above.
        coll::bcast_within_host(self, &unsafe { view(&mut value) }).await?;
        Ok(value[0])
    }

    /// Sends lists to some ranks, and receives so many values from one.
    pub async fn pass_on<T: bytemuck::Pod>(
        &self,
        mut lists: Vec<(usize, Vec<T>)>,
        expected: Option<(usize, usize)>,
    ) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); expected.map_or(0, |(_, count)| count)];
        // SAFETY: see above.
        let mut transfers: Vec<_> = lists.iter_mut().map(|(to, list)| self.send(*to, unsafe { view(list) })).collect();
        // SAFETY: see above.
        transfers.extend(expected.map(|(from, _)| self.recv(from, unsafe { view(&mut values) })));
        for transfer in transfers {
            transfer.await?;
        }
        Ok(values)
    }

    /// Sends one list to some ranks.
    pub async fn send_to_each<T: bytemuck::Pod>(&self, ranks: Vec<usize>, list: &[T]) -> Result<()> {
        // SAFETY: see above; a send only reads.
        let data = unsafe { Buffer::bytes(list.as_ptr().cast_mut().cast(), size_of_val(list)) };
        for send in ranks.into_iter().map(|to| self.send(to, data.clone())).collect::<Vec<_>>() {
            send.await?;
        }
        Ok(())
    }

    /// The root's value. Other ranks give none.
    pub async fn announce<T: Serialize + DeserializeOwned>(&self, value: Option<&T>, root: usize) -> Result<T> {
        let mut bytes = value.map(encode).unwrap_or_default();
        let mut len = [bytes.len() as u64];
        // SAFETY: see above.
        coll::bcast(self, &unsafe { view(&mut len) }, root).await?;
        bytes.resize(len[0] as usize, 0);
        // SAFETY: see above.
        coll::bcast(self, &unsafe { view(&mut bytes) }, root).await?;
        decode(&bytes)
    }

    /// Every rank's value, of any size.
    pub async fn share<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let mine = encode(value);
        let lens = self.gather_all(mine.len() as u64).await?;
        let mut parts: Vec<Vec<u8>> = lens.iter().map(|&len| vec![0; len as usize]).collect();
        parts[self.rank] = mine;
        // SAFETY: see above.
        let blocks = Blocks::each(parts.iter_mut().map(|part| unsafe { view(part) }).collect());
        coll::allgatherv(self, None, &blocks).await?;
        parts.iter().map(|part| decode(part)).collect()
    }

    /// Trades bytes with one rank. Only the death of that one fails it.
    pub async fn trade(&self, partner: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (mut len, mut their_len) = ([bytes.len() as u64], [0u64]);
        // SAFETY: see above.
        let sends =
            unsafe { [view(&mut len), view(&mut bytes)] }.map(|data| Request::from(self.start_send(partner, data)));
        let receive = |into| Request::Message(self.start_recv(partner, into)).completion(self.mpi);
        // SAFETY: see above.
        let mut error = receive(unsafe { view(&mut their_len) }).await.error;
        let mut theirs = Vec::new();
        if error.is_none() {
            theirs.resize(their_len[0] as usize, 0);
            // SAFETY: see above.
            error = receive(unsafe { view(&mut theirs) }).await.error;
        }
        for send in sends {
            error = error.or(send.completion(self.mpi).await.error);
        }
        error.map_or(Ok(theirs), Err)
    }

    /// Succeeds on all ranks, or gives all of them the error of the lowest that has one.
    pub async fn agree(&self, outcome: Result<()>) -> Result<()> {
        let mut lowest = [if outcome.is_err() { self.rank as u64 } else { u64::MAX }];
        self.combine(&mut lowest, Op::Min).await?;
        match lowest[0] as usize {
            first if first >= self.size() => Ok(()),
            first => Err(self.announce(outcome.as_ref().err().filter(|_| first == self.rank), first).await?),
        }
    }
}

impl Channels<'_> {
    /// The least of each number, in both groups.
    pub async fn least(&self, numbers: &mut [u64]) -> Result<()> {
        self.local.combine(numbers, Op::Min).await?;
        let Some(remote) = &self.remote else { return Ok(()) };
        let mut theirs = vec![0u64; numbers.len()];
        // SAFETY: both outlive the collective.
        let operands =
            unsafe { Operands::new(Some(numbers.as_ptr().cast()), theirs.as_mut_ptr().cast(), theirs.len()) };
        coll::inter::allreduce(&self.local, remote, &operands, &on_numbers(Op::Min)).await?;
        numbers.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = theirs.min(*ours));
        Ok(())
    }

    /// The value of every local rank, and of every remote one.
    pub async fn gather_all<T: bytemuck::Pod>(&self, value: T) -> Result<(Vec<T>, Option<Vec<T>>)> {
        let near = self.local.gather_all(value).await?;
        let Some(remote) = &self.remote else { return Ok((near, None)) };
        let ((far, blocks), mut mine) = (CommChannel::slots(remote.size()), [value]);
        // SAFETY: `mine` outlives the collective.
        coll::inter::allgather(&self.local, remote, Some(&unsafe { view(&mut mine) }), &blocks).await?;
        Ok((near, Some(far)))
    }
}
