//! The word that a process has gone, as it travels from our `mpiexec` to a rank, and between ranks.

use std::io::Read;

use railmpi_btl_api::Process;

/// A process that has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obituary {
    /// Which.
    pub process: Process,
    /// Whether it has died, or else has finalized.
    pub is_dead: bool,
}

impl Obituary {
    /// Of a rank of the job with this name.
    pub fn new(job: &str, rank: u32, is_dead: bool) -> Self {
        Self { process: Process { job: super::job_id(job.as_bytes()), rank }, is_dead }
    }

    /// As it travels.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.process.job) | u128::from(self.process.rank) << 64 | u128::from(self.is_dead) << 96)
            .to_le_bytes()
    }

    /// Waits for the next one.
    ///
    /// # Errors
    /// The stream has ended or failed.
    pub fn read(mut stream: impl Read) -> std::io::Result<Self> {
        let mut bytes = [0; 16];
        stream.read_exact(&mut bytes)?;
        let word = u128::from_le_bytes(bytes);
        Ok(Self { process: Process { job: word as u64, rank: (word >> 64) as u32 }, is_dead: word >> 96 != 0 })
    }
}
