//! The tree of agents: how they are started, find their parents, and pass messages on.
//!
//! Its shape follows from the agents' numbers, so nobody keeps a table of routes.

pub mod children;
pub mod handshake;
pub mod link;
pub mod parent;
pub mod relay;
pub mod starter;
pub mod ticket;

use std::net::SocketAddr;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::protocol::AgentId;

/// The addresses at which an agent takes calls.
pub type Contact = Vec<SocketAddr>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tree {
    pub fan_out: NonZeroU32,
}

/// The way from an agent to one of its subtree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Here,
    Child(AgentId),
}

impl Tree {
    pub fn parent(self, agent: AgentId) -> Option<AgentId> {
        Some(AgentId(agent.0.checked_sub(1)? / self.fan_out))
    }

    /// Nothing, if `to` is not in the subtree of `from`.
    pub fn way(self, from: AgentId, mut to: AgentId) -> Option<Way> {
        let mut way = Way::Here;
        while to > from {
            (way, to) = (Way::Child(to), self.parent(to)?);
        }
        (to == from).then_some(way)
    }
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let filled =
        rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty()));
    assert_eq!(filled, Ok(N), "the kernel gives up to 256 random bytes at once");
    bytes
}
