//! Messages and collectives of values that serde can write and read. Each travels as one item of CBOR.

use std::any::type_name;

use railmpi_mpi::Class;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Comm, Error, Peer, Result, Status, Tag};

fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|cause| {
        let cause = if let ciborium::ser::Error::Value(text) = cause { text } else { cause.to_string() };
        Error::new(Class::Arg, format_args!("cannot serialize a {}: {cause}", type_name::<T>()))
    })?;
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(mut bytes: &[u8], from: usize) -> Result<T> {
    use ciborium::de::Error::{Io, RecursionLimitExceeded, Semantic, Syntax};
    let is_empty = bytes.is_empty();
    let cause = match ciborium::from_reader(&mut bytes) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        _ if is_empty => "it is empty, as it is when that rank could not serialize its value".into(),
        Err(Semantic(_, cause)) => cause,
        Err(RecursionLimitExceeded) => "it is nested too deeply".into(),
        Ok(_) | Err(Io(_) | Syntax(_)) => "it is not one item of CBOR".into(),
    };
    Err(Error::new(Class::Type, format_args!("what rank {from} has sent is no {}: {cause}", type_name::<T>())))
}

fn decode_each<T: DeserializeOwned>(parts: &[Vec<u8>]) -> Result<Vec<T>> {
    parts.iter().enumerate().map(|(rank, bytes)| decode(bytes, rank)).collect()
}

/// A rank whose value cannot be encoded takes part with no bytes, so that the others do not wait for ever.
fn taking_part<B: Default, R>(encoded: Result<B>, collective: impl FnOnce(B) -> Result<R>) -> Result<R> {
    match encoded {
        Ok(bytes) => collective(bytes),
        Err(error) => collective(B::default()).and(Err(error)),
    }
}

/// # Values of any type
///
/// These need the feature `serde`. They copy and convert, so slices of an [`Element`](crate::Element) are much faster.
///
/// ```
/// # railmpi::run(|world| {
/// let hosts: Vec<String> = world.all_gather_values(&world.host().to_owned())?;
/// # assert_eq!(hosts, [world.host()]);
/// # railmpi::Result::<()>::Ok(()) }).unwrap();
/// ```
impl Comm {
    /// Sends a value. It may wait until that is received.
    pub fn send_value<T: Serialize + ?Sized>(&self, value: &T, to: impl Into<Peer>, tag: impl Into<Tag>) -> Result<()> {
        self.send(&encode(value)?, to, tag)
    }

    /// Receives a value. There is none to be had from nobody.
    pub fn recv_value<T: DeserializeOwned>(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<(T, Status)> {
        let (bytes, status) = self.recv_vec(from, tag)?;
        let from = status.source.ok_or_else(|| Error::new(Class::Rank, "a value cannot be received from nobody"))?;
        Ok((decode(&bytes, from)?, status))
    }

    /// Replaces `value` by the root's, on all ranks.
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(&self, value: &mut T, root: usize) -> Result<()> {
        let is_root = self.rank() == root;
        let bytes = taking_part(if is_root { encode(value) } else { Ok(Vec::new()) }, |mut bytes| {
            let mut len = [bytes.len()];
            self.broadcast(&mut len, root)?;
            bytes.resize(len[0], 0);
            self.broadcast(&mut bytes, root).map(|()| bytes)
        })?;
        if !is_root {
            *value = decode(&bytes, root)?;
        }
        Ok(())
    }

    /// Gives the root each rank's value, and the others nothing.
    pub fn gather_values<T: Serialize + DeserializeOwned>(&self, value: &T, root: usize) -> Result<Vec<T>> {
        decode_each(&taking_part(encode(value), |bytes| self.gather_vecs(&bytes, root))?)
    }

    /// Gives all ranks each rank's value.
    pub fn all_gather_values<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        decode_each(&taking_part(encode(value), |bytes| self.all_gather_vecs(&bytes))?)
    }

    /// Gives each rank its one of the root's `values`. Only the root needs those.
    pub fn scatter_values<T: Serialize + DeserializeOwned>(&self, values: &[T], root: usize) -> Result<T> {
        let parts = if self.rank() == root { self.encode_for_each(values) } else { Ok(Vec::new()) };
        decode(&taking_part(parts, |parts| self.scatter_vecs(&self.padded(parts), root))?, root)
    }

    /// Sends each rank its one of `values`, and gives what each has sent.
    pub fn all_to_all_values<T: Serialize + DeserializeOwned>(&self, values: &[T]) -> Result<Vec<T>> {
        decode_each(&taking_part(self.encode_for_each(values), |parts| self.all_to_all_vecs(&self.padded(parts)))?)
    }

    fn encode_for_each<T: Serialize>(&self, values: &[T]) -> Result<Vec<Vec<u8>>> {
        if values.len() != self.size() {
            let cause = format_args!("{} values are not one for each of {} ranks", values.len(), self.size());
            return Err(Error::new(Class::Count, cause));
        }
        values.iter().map(encode).collect()
    }

    fn padded(&self, mut parts: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        parts.resize(self.size(), Vec::new());
        parts
    }
}
