//! The profile of one rank, as it goes to `railmpi report` and is saved in JSON.

use serde::{Deserialize, Serialize};

/// What one rank has measured. Times are in seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// Its rank in the world.
    pub rank: u32,
    /// The size of the world.
    pub ranks: u32,
    /// Its host.
    pub host: String,
    /// Whether it has reached `MPI_Finalize`.
    pub finished: bool,
    /// The time since `MPI_Init`.
    pub seconds: f64,
    /// Its calls, by function and site.
    pub calls: Vec<Tally>,
    /// The payloads that it has sent: a power of two, and the number and bytes of those up to that size.
    pub sizes: Vec<(u64, u64, u64)>,
    /// The messages and one-sided accesses to each peer: its rank, their number and their bytes.
    pub peers: Vec<(u32, u64, u64)>,
    /// The bytes that it has sent and received on each rail.
    pub rails: Vec<(String, u64)>,
    /// Its latest calls: a place in `calls`, the start and the duration.
    pub timeline: Vec<(u32, f64, f64)>,
}

/// The calls of one function from one place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// The function.
    pub call: String,
    /// The place in the program.
    pub site: String,
    /// How many there were.
    pub count: u64,
    /// The time in them.
    pub seconds: f64,
    /// The part of that in which nothing arrived or left.
    pub waiting: f64,
    /// The payloads that they have sent.
    pub bytes: u64,
}

impl Record {
    /// Its form between processes of one build, which a zero ends.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec_cobs(self).expect("it has only plain values")
    }

    /// The records that follow each other in some bytes. One that is damaged is left out.
    pub fn decode_all(bytes: &mut [u8]) -> Vec<Self> {
        bytes.split_inclusive_mut(|byte| *byte == 0).filter_map(|one| postcard::from_bytes_cobs(one).ok()).collect()
    }
}
