//! How the two ends of a call prove that they know the job's token, without showing it.
//!
//! The caller says hello, the parent answers with its proof, and the caller sends its own. Both proofs cover the
//! address that was called, so a stranger who is called by mistake cannot pass the call on to the real parent.

use std::net::SocketAddr;

use hmac_sha256::HMAC;
use serde::{Deserialize, Serialize};

use super::{Contact, random};
use crate::mpiexec::protocol::{AgentId, VERSION};

const MAGIC: &[u8; 8] = b"rMPItree";
pub const HELLO: usize = 32;
const NONCE: usize = 16;
pub const PROOF: usize = 32;
pub const CHALLENGE: usize = NONCE + PROOF;

/// What a caller that has proved itself is told. On the wire it follows its length, in two bytes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    Welcome,
    /// Its parent is another agent, which takes calls here.
    Elsewhere(Contact),
    /// Its parent does not take calls yet.
    Later,
    /// It has been given up for lost.
    Dismissed,
}

pub fn hello(agent: AgentId) -> [u8; HELLO] {
    let parts = [&MAGIC[..], &VERSION.to_le_bytes(), &agent.0.to_le_bytes(), &random::<NONCE>()];
    parts.concat().try_into().expect("the parts fill a hello")
}

/// Who a hello claims to come from, if it is one of this version.
pub fn caller(hello: &[u8; HELLO]) -> Option<AgentId> {
    let rest = hello.strip_prefix(MAGIC)?.strip_prefix(&VERSION.to_le_bytes())?;
    Some(AgentId(u32::from_le_bytes(*rest.first_chunk()?)))
}

/// What the proofs of one call are about.
pub struct Call {
    token: [u8; 32],
    transcript: Vec<u8>,
}

impl Call {
    fn new(token: [u8; 32], hello: &[u8; HELLO], nonce: &[u8], called: SocketAddr) -> Self {
        let called = format!("{} {}", called.ip().to_canonical(), called.port());
        Self { token, transcript: [hello, nonce, called.as_bytes()].concat() }
    }

    fn text(&self, role: &[u8; 6]) -> Vec<u8> {
        [role, &self.transcript[..]].concat()
    }

    /// The parent's part: what it must remember, and what it answers.
    pub fn answer(token: [u8; 32], hello: &[u8; HELLO], called: SocketAddr) -> (Self, Vec<u8>) {
        let nonce = random::<NONCE>();
        let call = Self::new(token, hello, &nonce, called);
        let challenge = [&nonce[..], &HMAC::mac(call.text(b"parent"), token)].concat();
        (call, challenge)
    }

    /// The caller's proof, if the parent's holds.
    pub fn prove(
        token: [u8; 32],
        hello: &[u8; HELLO],
        called: SocketAddr,
        challenge: &[u8; CHALLENGE],
    ) -> Option<[u8; PROOF]> {
        let (nonce, proof) = challenge.split_last_chunk()?;
        let call = Self::new(token, hello, nonce, called);
        HMAC::verify(call.text(b"parent"), token, proof).then(|| HMAC::mac(call.text(b"caller"), token))
    }

    pub fn admits(&self, proof: &[u8; PROOF]) -> bool {
        HMAC::verify(self.text(b"caller"), self.token, proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_only_for_its_token_its_address_and_its_call() {
        let (hello, [here, there]) = (hello(AgentId(7)), ["10.0.0.1:9", "10.0.0.2:9"].map(|it| it.parse().unwrap()));
        let (call, challenge) = Call::answer([1; 32], &hello, here);
        let prove = |token, called| Call::prove(token, &hello, called, challenge[..].try_into().unwrap());
        assert_eq!((caller(&hello), prove([2; 32], here), prove([1; 32], there)), (Some(AgentId(7)), None, None));
        let proof = prove([1; 32], here).unwrap();
        assert!(call.admits(&proof) && !call.admits(challenge.last_chunk().unwrap()));
        assert!(!Call::answer([1; 32], &hello, here).0.admits(&proof));
    }
}
