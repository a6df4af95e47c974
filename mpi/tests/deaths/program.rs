//! What each rank runs: rounds of a message, a collective and an agreement, and a shrink after each that has failed.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use railmpi_datatype::{Basic, Datatype, Op};
use railmpi_mpi::{Buffer, Class, Collective, Comm, Mpi, Operands, Rank, Reduction, Request, Root, SendMode, Tag};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The flag, and whether it came without an error.
    Agreed(i32, bool),
    /// The ranks of the world that are left.
    Shrunk(Vec<usize>),
}

#[derive(Default)]
pub struct History {
    pub decisions: RefCell<Vec<Decision>>,
    pub is_recovering: Cell<bool>,
}

/// Says whether it has succeeded. Only a death or a revocation may fail it.
async fn works(mpi: &Mpi, mut request: Request) -> bool {
    let status = poll_fn(|_| request.status(mpi).cloned().map_or(Poll::Pending, Poll::Ready)).await;
    assert!(status.error.iter().all(|it| matches!(it.class(), Class::ProcFailed | Class::Revoked)), "{status:?}");
    status.error.is_none()
}

fn view(words: &mut [u64]) -> Buffer {
    // SAFETY: each is awaited while its words live, and no rank is dropped before its end.
    unsafe { Buffer::bytes(words.as_mut_ptr().cast(), size_of_val(words)) }
}

async fn exchange(comm: &Comm, len: usize, round: u64) -> bool {
    let (rank, size, mpi) = (comm.rank(), comm.size(), comm.mpi());
    let (to, from) = ((rank + 1) % size, (rank + size - 1) % size);
    let (mut mine, mut theirs) = (vec![round << 8 | rank as u64; len], vec![0; len]);
    let source = if round.is_multiple_of(3) { Rank::ANY } else { Rank(from as i32) };
    let receive = comm.start_recv(view(&mut theirs), source, Tag(round as i32)).unwrap();
    let mode = if round.is_multiple_of(4) { SendMode::Synchronous } else { SendMode::Standard };
    let send = comm.start_send(view(&mut mine), Rank(to as i32), Tag(round as i32), mode).unwrap();
    let is_received = works(mpi, receive).await;
    assert!(!is_received || theirs == vec![round << 8 | from as u64; len]);
    // A receive from any rank may have given up on the message that this send's receiver is waiting for.
    if !is_received {
        comm.revoke();
    }
    works(mpi, send).await && is_received
}

async fn collective(comm: &Arc<Comm>, len: usize, round: u64) -> bool {
    let root = round as usize % comm.size();
    let mut words = vec![1 << comm.rank(); len];
    let (operation, expected) = if round.is_multiple_of(2) {
        // SAFETY: as in `view`.
        let operands = unsafe { Operands::new(None, words.as_mut_ptr().cast(), len) };
        let sum = Reduction::builtin(Op::Sum, Datatype::basic(Basic::Uint64)).unwrap();
        (Collective::Allreduce(operands, sum), (1 << comm.size()) - 1)
    } else {
        (Collective::Bcast(view(&mut words), Root::Remote(root)), 1 << root)
    };
    let has_worked = works(comm.mpi(), comm.start_collective(operation).unwrap()).await;
    assert!(!has_worked || words == vec![expected; len], "round {round} has succeeded with {words:?}");
    has_worked
}

pub async fn run(mpi: &Arc<Mpi>, history: &History, seed: u64) {
    let (mut comm, mut rng) = (Comm::world(mpi), fastrand::Rng::with_seed(!seed));
    for round in (rng.u64(1..12)..).take(4) {
        let (len, has_messages) = ([1, 12, 100][rng.usize(0..3)], rng.bool());
        if has_messages && !exchange(&comm, len, round).await {
            comm.revoke();
        }
        // A collective that fails needs no revocation to end on all ranks.
        let is_fine = collective(&comm, len, round).await;
        history.is_recovering.set(true);
        let (flag, shrunk) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::new()));
        let (own, slot) = (!(2 << comm.rank() | i32::from(!is_fine)), Arc::clone(&flag));
        let has_all = works(mpi, comm.start_agree(own, move |flag| slot.set(flag).unwrap())).await;
        let flag = *flag.get().unwrap();
        history.decisions.borrow_mut().push(Decision::Agreed(flag, has_all));
        assert!(flag & !own == 0 && (!has_all || (!flag >> 1).count_ones() as usize == comm.size()), "{flag:b}");
        assert!(has_all || comm.failed().size() != 0);
        if !has_all || flag & 1 == 0 {
            let slot = Arc::clone(&shrunk);
            assert!(works(mpi, comm.start_shrink(move |comm| _ = slot.set(comm))).await);
            comm = Arc::clone(shrunk.get().unwrap());
            let ranks = Vec::from_iter((0..comm.size() as i32).map(Rank));
            let ranks = comm.group().translate(&ranks, &mpi.world_group()).unwrap();
            history
                .decisions
                .borrow_mut()
                .push(Decision::Shrunk(ranks.iter().map(|it| it.unwrap().0 as usize).collect()));
        }
        history.is_recovering.set(false);
    }
}
