//! The reductions, with a predefined operation and a user's non-commutative one, on dense and on scattered elements.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use railmpi_collectives::{self as coll, Call, Channel, Operands, Reduction, ShortRound};
use railmpi_datatype::{Basic, Datatype, Op};

use crate::data::{UNTOUCHED, Words, everywhere, values, word_type, worlds};
use crate::world::World;

/// Composes two maps `x -> a x + b`, with `a` odd so that no operand is forgotten.
fn compose(first: u64, second: u64) -> u64 {
    let halves = |word: u64| ((word >> 32) as u32 | 1, word as u32);
    let ((a, b), (c, d)) = (halves(first), halves(second));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// One of the eight ways to call a reduction.
pub struct Case {
    ordered: bool,
    pub gaps: bool,
    in_place: bool,
}

impl Case {
    pub fn new(turn: usize) -> Self {
        Self { ordered: turn & 1 != 0, gaps: turn & 2 != 0, in_place: turn & 4 != 0 }
    }

    pub fn reduction(&self) -> Reduction {
        let (ty, step) = (word_type(self.gaps), 1 + usize::from(self.gaps));
        if !self.ordered {
            return Reduction::builtin(Op::Sum, &ty).unwrap();
        }
        let function = move |input: *const u8, inout: *mut u8, count: usize| {
            for at in (0..count).map(|i| i * step + step - 1) {
                // SAFETY: both point to `count` aligned elements of the type.
                unsafe {
                    *inout.cast::<u64>().add(at) = compose(*input.cast::<u64>().add(at), *inout.cast::<u64>().add(at))
                };
            }
        };
        Reduction::user(Arc::new(function), false, &ty)
    }

    pub fn serial(&self, owners: std::ops::Range<usize>, count: usize) -> Vec<u64> {
        let op = if self.ordered { compose } else { u64::wrapping_add };
        owners
            .map(|owner| values(owner, count))
            .reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| op(a, b)).collect())
            .unwrap()
    }

    /// Runs `call` on this rank's operand, and gives the words of the result buffer.
    async fn result(&self, me: usize, count: usize, call: impl AsyncFnOnce(&Operands, &Reduction)) -> Vec<u64> {
        let send = Words::new(&values(me, count), self.gaps);
        let recv =
            if self.in_place { Words::new(&values(me, count), self.gaps) } else { Words::blank(count, self.gaps) };
        call(&recv.operands((!self.in_place).then_some(&send), count), &self.reduction()).await;
        assert!(send.read() == values(me, count), "the operand was written");
        recv.read()
    }
}

#[test]
fn allreduce_matches_a_serial_fold() {
    everywhere("allreduce", 270_001, async |rank, count, turn| {
        let case = Case::new(turn);
        let got = case
            .result(rank.rank(), count, async |operands, op| coll::allreduce(rank, operands, op).await.unwrap())
            .await;
        assert!(got == case.serial(0..rank.size(), count));
    });
}

#[test]
fn reduce_matches_a_serial_fold_and_writes_only_at_the_root() {
    everywhere("reduce", 140_001, async |rank, count, turn| {
        let (root, mut case) = (turn * 7 / 2 % rank.size(), Case::new(turn));
        case.in_place &= rank.rank() == root;
        let got = case
            .result(rank.rank(), count, async |operands, op| coll::reduce(rank, operands, op, root).await.unwrap())
            .await;
        assert!(got == if rank.rank() == root { case.serial(0..rank.size(), count) } else { vec![UNTOUCHED; count] });
    });
}

#[test]
fn reduce_scatter_deals_out_a_serial_fold() {
    everywhere("reduce_scatter", 30_001, async |rank, count, turn| {
        let (me, case) = (rank.rank(), Case::new(turn));
        let counts: Vec<_> = (0..rank.size()).map(|owner| count * ((owner + turn) % 3)).collect();
        let (total, start) = (counts.iter().sum(), counts[..me].iter().sum());
        let got = case
            .result(me, total, async |operands, op| coll::reduce_scatter(rank, operands, &counts, op).await.unwrap())
            .await;
        assert!(got[..counts[me]] == case.serial(0..rank.size(), total)[start..][..counts[me]]);
        assert!(case.in_place || got[counts[me]..].iter().all(|&word| word == UNTOUCHED));
    });
}

#[test]
fn scans_match_a_serial_fold_of_the_ranks_so_far() {
    everywhere("scan", 5_000, async |rank, count, turn| {
        let (me, case) = (rank.rank(), Case::new(turn));
        let got = case.result(me, count, async |operands, op| coll::scan(rank, operands, op).await.unwrap()).await;
        assert!(got == case.serial(0..me + 1, count));
        let got = case.result(me, count, async |operands, op| coll::exscan(rank, operands, op).await.unwrap()).await;
        let untouched = if case.in_place { values(0, count) } else { vec![UNTOUCHED; count] };
        assert!(got == if me == 0 { untouched } else { case.serial(0..me, count) });
    });
}

#[test]
fn a_float_sum_has_the_same_bits_on_every_rank_and_in_every_run() {
    let sum = Reduction::builtin(Op::Sum, Datatype::basic(Basic::Double)).unwrap();
    for world in worlds("allreduce", [3, 8, 13]) {
        let results = RefCell::new(Vec::new());
        for seed in 0..3 {
            World { seed, ..world.clone() }.run(async |rank| {
                let floats: Vec<_> =
                    values(rank.rank(), 50).iter().map(|&v| (v as i64 as f64 / 3.0).to_bits()).collect();
                let words = Words::new(&floats, false);
                coll::allreduce(rank, &words.operands(None, 50), &sum).await.unwrap();
                results.borrow_mut().push(words.read());
            });
        }
        assert!(results.borrow().windows(2).all(|pair| pair[0] == pair[1]));
    }
}

#[test]
fn a_float_sum_has_the_same_bits_with_and_without_an_area_and_under_load() {
    let sum = Reduction::builtin(Op::Sum, Datatype::basic(Basic::Double)).unwrap();
    let one_host = [3, 4, 5, 6, 7, 8, 13, 19].map(|size| vec![0; size]);
    for hosts in one_host.into_iter().chain([vec![0, 1, 0, 0, 1, 2, 0, 1, 0], (0..6).collect()]) {
        for count in [8, 60, 200, 3_000, 70_000].into_iter().filter(|count| count * hosts.len() < 700_000) {
            let results = RefCell::new([Vec::new(), Vec::new(), Vec::new()]);
            for (shared, oversubscribed) in [(false, false), (false, true), (true, false), (true, true)] {
                World { hosts: hosts.clone(), shared, oversubscribed, ..World::default() }.run(async |rank| {
                    let floats = values(rank.rank(), count).into_iter().map(|v| (v as i64 as f64 / 3.0).to_bits());
                    let (send, recv) = (Words::new(&floats.collect::<Vec<_>>(), false), Words::blank(count, false));
                    let operands = recv.operands(Some(&send), count);
                    coll::allreduce(rank, &operands, &sum).await.unwrap();
                    results.borrow_mut()[0].push(recv.read());
                    coll::reduce(rank, &operands, &sum, 2).await.unwrap();
                    results.borrow_mut()[1].extend((rank.rank() == 2).then(|| recv.read()));
                    let counts = Vec::from_iter(
                        (0..rank.size())
                            .map(|owner| [count / 2, 0, count - count / 2].get(owner).map_or(0, |count| *count)),
                    );
                    coll::reduce_scatter(rank, &operands, &counts, &sum).await.unwrap();
                    results.borrow_mut()[2].extend((rank.rank() == 2).then(|| recv.read()));
                });
            }
            let agree = |results: &Vec<Vec<u64>>| results.windows(2).all(|pair| pair[0] == pair[1]);
            assert!(results.borrow().iter().all(agree), "{count} doubles on {hosts:?}");
        }
    }
}

#[test]
fn a_float_scan_has_the_same_bits_by_messages_in_an_area_and_on_the_fast_path() {
    let sum = Reduction::builtin(Op::Sum, Datatype::basic(Basic::Double)).unwrap();
    let results = [(false, false), (true, false), (true, true)].map(|(shared, is_fast)| {
        let results = RefCell::new(vec![Vec::new(); 37]);
        World { shared, ..World::one_host(37) }.run(async |rank| {
            let floats = values(rank.rank(), 14).into_iter().map(|v| (v as i64 as f64 / 3.0).to_bits());
            let (send, recv) = (Words::new(&floats.collect::<Vec<_>>(), false), Words::blank(14, false));
            let operands = recv.operands(Some(&send), 14);
            for call in [Call::Exscan, Call::Scan] {
                let outcome = if is_fast {
                    let round = ShortRound::prefix(rank, call, &operands, &sum).unwrap();
                    poll_fn(|_| round.poll(rank).map_or(Poll::Pending, Poll::Ready)).await
                } else if call == Call::Scan {
                    coll::scan(rank, &operands, &sum).await
                } else {
                    coll::exscan(rank, &operands, &sum).await
                };
                results.borrow_mut()[rank.rank()].push(outcome.map(|()| recv.read()).unwrap());
            }
        });
        results.into_inner()
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn padded_pairs_are_reduced_and_their_padding_is_left_alone() {
    let maxloc = Reduction::builtin(Op::MaxLoc, Datatype::basic(Basic::LongInt)).unwrap();
    let pair = |value: usize, index: usize| [value as u64, u64::from_ne_bytes([index as u8, 0, 0, 0, 7, 7, 7, 7])];
    for world in worlds("allreduce", [5]) {
        world.run(async |rank| {
            let words =
                Words::new(&(0..900).flat_map(|i| pair((i + rank.rank()) % 5, rank.rank())).collect::<Vec<_>>(), false);
            coll::allreduce(rank, &words.operands(None, 900), &maxloc).await.unwrap();
            assert!(words.read() == (0..900).flat_map(|i| pair(4, 4 - i % 5)).collect::<Vec<_>>());
        });
    }
}

#[test]
fn a_local_reduction_puts_the_input_on_the_left() {
    for case in (0..4).map(Case::new) {
        let spread = |words: Vec<u64>| {
            words.into_iter().flat_map(|word| [0, word].into_iter().skip(usize::from(!case.gaps))).collect()
        };
        let (input, mut inout): (Vec<u64>, Vec<u64>) = (spread(values(0, 2000)), spread(values(1, 2000)));
        // SAFETY: both hold 2,000 elements.
        unsafe { case.reduction().apply(input.as_ptr().cast(), inout.as_mut_ptr().cast(), 2000) };
        assert!(inout == spread(case.serial(0..2, 2000)));
    }
}
