//! The checks on one-sided operations. Each passes at once on a rail that lacks the feature.

use super::Open;
use super::node::{Node, pattern};
use crate::{Access, Atomic, Endpoint, Features, Header, Posted, Rdma, Region, Remote, Token, Transfer};

/// Two connected nodes with registered memory. The nodes come first, so that they are dropped first.
struct Windows {
    origin: Node,
    target: Node,
    to: Endpoint,
    /// The origin's memory and the target's, as words for the sake of alignment.
    memory: [Vec<u64>; 2],
    regions: [Region; 2],
    longest: usize,
}

fn rdma(node: &mut Node) -> &mut dyn Rdma {
    node.rail.rdma().expect("a rail with one-sided features has `rdma`")
}

impl Windows {
    fn open(open: Open<'_>, feature: Features) -> Option<Self> {
        let (mut origin, mut target, to) = Node::pair(open);
        if !origin.rail.caps().features.contains(feature) {
            return None;
        }
        let longest = origin.rail.caps().max_transfer.min(2 << 20);
        let mut memory = [(); 2].map(|()| vec![0; longest / 8 + 2]);
        let regions = [(&mut origin, 0), (&mut target, 1)].map(|(node, side)| {
            let words = &mut memory[side];
            let (rdma, base, len) = (rdma(node), words.as_mut_ptr().cast(), words.len() * 8);
            let is_window = side == 1 && feature == Features::ATOMICS;
            // SAFETY: the memory is never resized, and outlives the rails.
            unsafe { if is_window { rdma.expose(base, len) } else { rdma.register(base, len, Access::ReadWrite) } }
                .unwrap()
        });
        Some(Self { origin, target, to, memory, regions, longest })
    }

    fn bytes(&mut self, side: usize) -> &mut [u8] {
        let words = &mut self.memory[side];
        // SAFETY: any bytes make valid words, and no transfer is under way.
        unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), words.len() * 8) }
    }

    /// Runs one operation, from the start of the origin's memory to `offset` in the target's.
    fn complete(&mut self, offset: u64, len: usize, post: impl Fn(&mut dyn Rdma, Transfer) -> Posted) {
        let [region, Region { remote, .. }] = self.regions;
        let (local, token) = (self.memory[0].as_mut_ptr().cast(), Token(!(len as u64)));
        let remote = Remote { address: remote.address + offset, ..remote };
        let is_small = len <= self.origin.rail.caps().max_unregistered;
        let region = if is_small { Region { id: u64::MAX, ..Region::default() } } else { region };
        let transfer = Transfer { peer: self.to, local, region, remote, len, token };
        self.origin.until(&mut self.target, "room for a transfer", |origin, _| {
            let posted = post(rdma(origin), transfer);
            assert!(matches!(posted, Posted::Started | Posted::Full), "{posted:?}");
            posted == Posted::Started
        });
        self.origin.until(&mut self.target, "a completion", |origin, _| !origin.completed.is_empty());
        assert_eq!(std::mem::take(&mut self.origin.completed), [token]);
    }

    fn assert_holds(&mut self, side: usize, offset: usize, expected: &[u8]) {
        let (before, rest) = self.bytes(side).split_at(offset);
        assert!(rest.starts_with(expected), "the {} bytes are not all there", expected.len());
        assert!(before.iter().chain(&rest[expected.len()..]).all(|byte| *byte == 0), "other bytes were written");
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        rdma(&mut self.origin).deregister(self.regions[0]);
        rdma(&mut self.target).deregister(self.regions[1]);
    }
}

/// The source is free at completion, and the bytes are there when the notice is.
pub fn a_notice_follows_the_bytes_of_its_put(open: Open<'_>) {
    let Some(mut windows) = Windows::open(open, Features::PUT) else { return };
    for len in [1, 9, (windows.longest / 3).min(4000), windows.longest / 3, windows.longest] {
        let (bytes, notice) = (pattern(len, len), Header(7, len as u64));
        windows.bytes(0)[..len].copy_from_slice(&bytes);
        // SAFETY: the local bytes are registered, and live until the completion.
        windows.complete(3, len, |rdma, transfer| unsafe { rdma.put(transfer, Some(notice)) });
        windows.bytes(0).fill(0);
        windows.origin.until(&mut windows.target, "the notice", |_, target| !target.frames.is_empty());
        let (_, head, body) = windows.target.frames.remove(0);
        assert_eq!((head, body.len()), (notice, 0));
        windows.assert_holds(1, 3, &bytes);
        windows.bytes(1).fill(0);
    }
}

/// The bytes are there at completion.
pub fn a_get_fetches_exactly_its_bytes(open: Open<'_>) {
    let Some(mut windows) = Windows::open(open, Features::GET) else { return };
    let bytes = pattern(1, windows.bytes(1).len());
    windows.bytes(1).copy_from_slice(&bytes);
    for len in [1, 9, (windows.longest / 3).min(4000), windows.longest / 3, windows.longest] {
        // SAFETY: the local bytes are registered, and live until the completion.
        windows.complete(5, len, |rdma, transfer| unsafe { rdma.get(transfer) });
        windows.assert_holds(0, 0, &bytes[5..5 + len]);
    }
}

/// Adding wraps, and a swap happens only on a match.
pub fn atomics_return_the_old_value(open: Open<'_>) {
    let Some(mut windows) = Windows::open(open, Features::ATOMICS) else { return };
    for (operation, old, new) in [
        (Atomic::FetchAdd(5), 0, 5),
        (Atomic::FetchAdd(u64::MAX), 5, 4),
        (Atomic::CompareSwap { expected: 3, new: 9 }, 4, 4),
        (Atomic::CompareSwap { expected: 4, new: 9 }, 4, 9),
    ] {
        // SAFETY: the local word is registered, and lives until the completion.
        windows.complete(8, 8, |rdma, transfer| unsafe { rdma.atomic(transfer, operation) });
        assert_eq!((windows.memory[0][0], windows.memory[1][1]), (old, new), "{operation:?}");
    }
}
