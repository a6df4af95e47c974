//! The collectives that the library's own protocols run on plain values.

use railmpi_collectives::{self as coll, Blocks, Channel, Operands, Reduction};
use railmpi_datatype::{Basic, Buffer, Datatype, Op};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Channels, CommChannel};
use crate::{Class, Error, Result};

/// The bytes of some plain values.
///
/// # Safety
/// The values must outlive all use of the buffer.
unsafe fn view<T: bytemuck::Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller vouches for the lifetime.
    unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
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
        let reduction = Reduction::builtin(op, Datatype::basic(Basic::Uint64)).expect("integers have every operation");
        // SAFETY: see above.
        let operands = unsafe { Operands::new(None, numbers.as_mut_ptr().cast(), numbers.len()) };
        Ok(coll::allreduce(self, &operands, &reduction).await?)
    }

    /// Whether the flag is set on any rank.
    pub async fn is_anywhere(&self, flag: bool) -> Result<bool> {
        let mut flag = [flag.into()];
        self.combine(&mut flag, Op::Bor).await.map(|()| flag != [0])
    }

    /// Gives each rank one of `values`, and returns what each had for this one.
    pub async fn transpose<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Vec<T>> {
        let (mut traded, blocks) = Self::slots(self.size());
        traded.copy_from_slice(values);
        coll::alltoall(self, None, &blocks).await?;
        Ok(traded)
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

    /// Gives each rank its list of `lists`, and returns what each had for this one.
    pub async fn deal<T: bytemuck::Pod>(&self, mut lists: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        let lens = self.transpose(&lists.iter().map(|list| list.len() as u64).collect::<Vec<_>>()).await?;
        let mut dealt: Vec<Vec<T>> = lens.iter().map(|&len| vec![T::zeroed(); len as usize]).collect();
        // SAFETY: see above.
        let [out, back] = [&mut lists, &mut dealt]
            .map(|lists| Blocks::each(lists.iter_mut().map(|list| unsafe { view(list) }).collect()));
        coll::alltoallv(self, Some(&out), &back).await?;
        Ok(dealt)
    }

    /// Trades bytes with one rank.
    pub async fn trade(&self, partner: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (mut len, mut their_len) = ([bytes.len() as u64], [0u64]);
        // SAFETY: see above.
        let sends = unsafe { [self.send(partner, view(&mut len)), self.send(partner, view(&mut bytes))] };
        // SAFETY: see above.
        self.recv(partner, unsafe { view(&mut their_len) }).await?;
        let mut theirs = vec![0; their_len[0] as usize];
        // SAFETY: see above.
        self.recv(partner, unsafe { view(&mut theirs) }).await?;
        for send in sends {
            send.await?;
        }
        Ok(theirs)
    }

    /// Succeeds on all ranks, or gives all of them the error of the lowest that has one.
    pub async fn agree(&self, outcome: Result<()>) -> Result<()> {
        if !self.is_anywhere(outcome.is_err()).await? {
            return Ok(());
        }
        let failed = self.gather_all(u8::from(outcome.is_err())).await?;
        match failed.iter().position(|&failed| failed != 0) {
            None => Ok(()),
            Some(first) => Err(self.announce(outcome.as_ref().err().filter(|_| first == self.rank), first).await?),
        }
    }
}

impl Channels<'_> {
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
