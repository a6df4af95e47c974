//! How many of each thing a rail may have, within the limits of the device and of pinned memory.

use railmpi_adapters::Role;
use railmpi_btl_api::{Seat, Settings};

use super::{Found, Port, Rings};
use crate::params;
use crate::wire::FOOTER;

/// The receive buffers of a queue pair that has its own.
pub const OWN_RECEIVES: usize = 32;
const DEEPEST_SEND_QUEUE: usize = 128;
const LEAST_BUFFERS: usize = 32;
/// What mlx5 pins for one of our queue pairs, and for one entry of any other queue.
const QUEUE_PAIR_BYTES: usize = 64 << 10;
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    /// The most reliable queue pairs, and the requests in the send queue of each.
    pub connections: usize,
    pub depth: usize,
    /// The requests in all send queues. Any of them may fail, and then takes a place in the completion queue.
    pub requests: usize,
    /// The bytes of a buffer for frames.
    pub buffer: usize,
    /// `None` where each queue pair has [`OWN_RECEIVES`].
    pub shared_receives: Option<usize>,
    /// The send buffers that any peer may take. Beside them there is one for each connection.
    pub common_sends: usize,
    /// The buffers for datagrams that arrive, and a quarter as many for those that leave.
    pub datagrams: usize,
    pub datagram_bytes: usize,
    pub rings: usize,
    pub ring_slots: usize,
}

impl Sizes {
    pub(super) fn wanted(found: &Found<'_>, port: &Port, settings: &Settings, seat: Seat) -> Self {
        let (device, may_share) = (found.device, found.tuning.use_shared_receive_queue != Some(false));
        let number = |param| settings.number(param) as usize;
        // Half of the adapter's queue pairs are left to the file system and to other jobs.
        let share = device.max_queue_pairs / 2 / seat.local_ranks.max(1) as usize;
        let receives = number(&params::RECEIVE_BUFFERS).min(device.max_shared_receives).min(device.max_completions / 2);
        // iWARP has no retry for a send that finds no buffer, so senders count the buffers that are theirs.
        let shared_receives = Some(receives).filter(|count| *count > 0 && may_share && !port.is_iwarp());
        let mut connections = number(&params::MAX_CONNECTIONS).min(share);
        if shared_receives.is_none() {
            connections = connections.min(device.max_completions / 2 / OWN_RECEIVES);
        }
        let mut sizes = Self {
            connections,
            depth: DEEPEST_SEND_QUEUE.min(device.max_requests),
            requests: (device.max_completions / 2).min(6 << 10),
            buffer: port.caps.max_frame + FOOTER,
            shared_receives,
            common_sends: (number(&params::RECEIVE_BUFFERS) / 8).max(LEAST_BUFFERS / 2),
            datagrams: (number(&params::RECEIVE_BUFFERS) / 2).max(LEAST_BUFFERS).min(device.max_requests),
            datagram_bytes: if port.is_iwarp() { 0 } else { port.path.here.mtu_bytes() + 64 },
            rings: if port.rings == Rings::Never { 0 } else { number(&params::MAX_EAGER_RDMA) },
            ring_slots: number(&params::EAGER_RDMA_NUM),
        };
        if port.role != Role::Open {
            sizes.halve(settings);
            sizes.halve(settings);
        }
        sizes
    }

    pub fn completions(&self) -> usize {
        self.requests + self.shared_receives.unwrap_or(self.connections * OWN_RECEIVES)
    }

    pub fn send_buffers(&self) -> usize {
        self.common_sends + self.connections
    }

    /// The most bytes that the rail pins for itself.
    pub fn pinned(&self) -> usize {
        let receives = self.shared_receives.unwrap_or(self.connections * OWN_RECEIVES);
        let entries = (self.completions() + 1).next_power_of_two() + receives + 4 * self.datagrams;
        (receives + self.send_buffers()) * self.buffer.next_multiple_of(64)
            + self.datagrams * 5 / 4 * self.datagram_bytes
            + self.connections * (QUEUE_PAIR_BYTES + 64)
            + self.rings * (self.ring_slots + 1) * 1024
            + entries * ENTRY_BYTES
    }

    /// Shrinks until half of `limit` is left for the program's buffers, and says whether it had to.
    pub(super) fn fit(&mut self, limit: usize, settings: &Settings) -> bool {
        let wanted = self.pinned();
        for _ in 0..16 {
            if self.pinned() > limit / 2 {
                self.halve(settings);
            }
        }
        self.pinned() < wanted
    }

    /// Halves what the user has not set.
    fn halve(&mut self, settings: &Settings) {
        let halve = |count: &mut usize, least: usize| *count = (*count / 2).max(least).min(*count);
        if !settings.is_set(&params::RECEIVE_BUFFERS) {
            self.shared_receives.iter_mut().for_each(|count| halve(count, LEAST_BUFFERS));
            halve(&mut self.common_sends, LEAST_BUFFERS / 2);
            halve(&mut self.datagrams, LEAST_BUFFERS);
        }
        if !settings.is_set(&params::MAX_CONNECTIONS) {
            halve(&mut self.connections, 2);
        }
        if !settings.is_set(&params::MAX_EAGER_RDMA) {
            halve(&mut self.rings, 1);
        }
        halve(&mut self.requests, 4 * self.depth);
    }
}
