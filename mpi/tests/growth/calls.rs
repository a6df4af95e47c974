//! The calls that are counted. Each checks its result.

use std::sync::Arc;

use railmpi_datatype::{Basic, Datatype, Op};
use railmpi_mpi::*;

use crate::job::Rank as Me;

/// What a call's own arguments or result ask of the rank that has most to do.
#[derive(PartialEq, Eq)]
pub enum Need {
    Little,
    /// Some bytes for each rank.
    Data,
}

type Call = (&'static str, Need, fn(&Me));

pub static CALLS: &[Call] = &[
    ("Start-up", Need::Little, |me| me.measure(|| me.start()).mpi().shut_down().unwrap()),
    ("`MPI_Comm_dup`", Need::Little, |me| in_job(me, duplicate)),
    ("`MPI_Comm_split`, into 16 ranks each", Need::Little, |me| in_job(me, split)),
    ("`MPI_Cart_create`", Need::Little, |me| in_job(me, cartesian)),
    ("`MPI_Dist_graph_create`", Need::Little, |me| in_job(me, graph)),
    ("A window, `lock_all` and a put", Need::Little, |me| in_job(me, lock_all)),
    ("A put between fences", Need::Little, |me| in_job(me, fence)),
    ("A file, and a collective write", Need::Little, |me| in_job(me, write)),
    ("`MPI_Barrier`", Need::Little, |me| in_job(me, |me, world| me.measure(|| world.barrier().unwrap()))),
    ("`MPI_Bcast`", Need::Little, |me| in_job(me, bcast)),
    ("`MPI_Reduce`", Need::Little, |me| {
        sum(me, |it, op| Collective::Reduce(it, op, ROOT), |rank, size| (rank == 1).then_some(size))
    }),
    ("`MPI_Allreduce`", Need::Little, |me| sum(me, Collective::Allreduce, |_, size| Some(size))),
    ("`MPI_Scan`", Need::Little, |me| sum(me, Collective::Scan, |rank, _| Some(rank + 1))),
    ("`MPI_Exscan`", Need::Little, |me| sum(me, Collective::Exscan, |rank, _| (rank != 0).then_some(rank))),
    ("`MPI_Reduce_scatter`", Need::Data, |me| in_job(me, reduce_scatter)),
    ("`MPI_Gather`", Need::Data, |me| gather(me, |mine, all| Collective::Gather(mine, all, ROOT))),
    ("`MPI_Gatherv`", Need::Data, |me| gather(me, |mine, all| Collective::Gatherv(mine, all, ROOT))),
    ("`MPI_Scatter`", Need::Data, |me| scatter(me, Collective::Scatter)),
    ("`MPI_Scatterv`", Need::Data, |me| scatter(me, Collective::Scatterv)),
    ("`MPI_Allgather`", Need::Data, |me| gather(me, Collective::Allgather)),
    ("`MPI_Allgatherv`", Need::Data, |me| gather(me, Collective::Allgatherv)),
    ("`MPI_Alltoall`", Need::Data, |me| alltoall(me, Collective::Alltoall)),
    ("`MPI_Alltoallv`", Need::Data, |me| alltoall(me, Collective::Alltoallv)),
    ("Finalize", Need::Little, |me| {
        let world = me.start();
        world.barrier().unwrap();
        me.measure(|| world.mpi().shut_down().unwrap());
    }),
];

const ROOT: Root = Root::Remote(1);

fn in_job(me: &Me, call: impl FnOnce(&Me, &Arc<Comm>)) {
    let world = me.start();
    call(me, &world);
    world.mpi().shut_down().unwrap();
}

fn byte() -> &'static Datatype {
    Datatype::basic(Basic::Uint8)
}

fn bytes<T>(values: &mut [T]) -> Buffer {
    // SAFETY: each caller keeps the values until its call has returned.
    unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}

fn blocks(values: &mut [u8]) -> Blocks {
    // SAFETY: as above.
    unsafe { Blocks::equal(values.as_mut_ptr(), 1, byte()) }
}

fn summing(send: &[u32], recv: &mut u32) -> (Operands, Reduction) {
    // SAFETY: as above.
    let operands = unsafe { Operands::new(Some(send.as_ptr().cast()), std::ptr::from_mut(recv).cast(), send.len()) };
    (operands, Reduction::builtin(Op::Sum, Datatype::basic(Basic::Uint32)).unwrap())
}

/// Checks that messages find their way on a new communicator.
fn check_size(comm: &Comm, size: usize) {
    let mut count = 0;
    let (operands, sum) = summing(&[1], &mut count);
    comm.collective(&Collective::Allreduce(operands, sum)).unwrap();
    assert_eq!(count as usize, size);
}

fn duplicate(me: &Me, world: &Arc<Comm>) {
    // The ranks have made different numbers of communicators before.
    let myself = Comm::myself(world.mpi());
    let _others: Vec<_> = (0..world.rank() % 3).map(|_| myself.duplicate().unwrap()).collect();
    check_size(&me.measure(|| world.duplicate().unwrap()), world.size());
}

fn split(me: &Me, world: &Arc<Comm>) {
    let (rank, colors) = (world.rank(), world.size() / 16);
    let color = (rank < 16 * colors).then_some((rank % colors) as u64);
    let part = me.measure(|| world.split(color, -(rank as i32)).unwrap());
    assert_eq!(part.as_ref().map(|part| part.rank()), color.map(|_| 15 - rank / colors));
    part.into_iter().for_each(|part| check_size(&part, 16));
}

fn cartesian(me: &Me, world: &Arc<Comm>) {
    let grid = Cartesian::new([(4, true), (world.size() as i32 / 4, false)]).unwrap();
    check_size(&me.measure(|| world.create_cartesian(grid).unwrap().unwrap()), world.size());
}

fn graph(me: &Me, world: &Arc<Comm>) {
    let ahead = |distance| ((world.rank() + distance) % world.size()) as i32;
    let ring = me.measure(|| world.create_dist_graph(&[[ahead(7), ahead(8), 1]], false).unwrap());
    assert_eq!(ring.dist_graph().unwrap().destinations, [ahead(1)]);
}

/// The parts differ in size, so an origin must ask its target.
fn window_of(world: &Comm) -> Window {
    Window::allocate(world, Flavor::Allocate, 8 << (world.rank() % 2), 1, &Info::default()).unwrap()
}

fn put_across(window: &Window, word: &mut [usize; 1]) {
    let rank = Rank(((word[0] + window.comm().size() / 2) % window.comm().size()) as i32);
    window.start(Operation::Put(bytes(word)), Access { rank, displacement: 0, count: 8, ty: byte() }).unwrap();
}

fn check_put(window: &Window) {
    let comm = window.comm();
    // SAFETY: the window has a word, which nobody writes any more.
    let origin = unsafe { window.memory_of(Rank(comm.rank() as i32)).unwrap().0.cast::<usize>().read() };
    assert_eq!((origin + comm.size() / 2) % comm.size(), comm.rank());
    window.free().unwrap();
}

fn lock_all(me: &Me, world: &Arc<Comm>) {
    check_put(&me.measure(|| {
        let (window, word) = (window_of(world), &mut [world.rank()]);
        window.lock_all(Assertions::empty()).unwrap();
        put_across(&window, word);
        window.unlock_all().and_then(|()| world.barrier()).unwrap();
        window
    }));
}

fn fence(me: &Me, world: &Arc<Comm>) {
    let (window, word) = (window_of(world), &mut [world.rank()]);
    me.measure(|| {
        window.fence(Assertions::empty()).unwrap();
        put_across(&window, word);
        window.fence(Assertions::NO_SUCCEED).unwrap();
    });
    check_put(&window);
}

/// Each rank has four pieces, and each chunk of the file those of 64 ranks.
fn write(me: &Me, world: &Arc<Comm>) {
    const PIECE: usize = 64;
    let (rank, size) = (world.rank(), world.size());
    let path = std::env::temp_dir().join(format!("railmpi-growth-{:x}", me.job.me.job));
    let (hints, amode) = ([("cb_buffer_size", "4096")].into_iter().collect(), Amode::CREATE | Amode::WRITE_ONLY);
    let (view, mut data) =
        (Datatype::vector(4, PIECE as i64, (size * PIECE) as i64, byte()).unwrap(), [rank as u8; 4 * PIECE]);
    me.measure(|| {
        let file = File::open(world, &path, amode, &hints).unwrap();
        file.set_view(Some((rank * PIECE) as i64), byte(), &view, Representation::Native).unwrap();
        let (place, data) = (Place::Individual, bytes(&mut data));
        file.transfer(Direction::Write, place, Sharing::Together, &data, byte(), &|_, _, _| Ok(false)).unwrap();
        file.close().unwrap();
    });
    if rank == 0 {
        let expected = (0..4 * size * PIECE).map(|offset| (offset / PIECE % size) as u8);
        assert!(std::fs::read(&path).unwrap().into_iter().eq(expected));
        std::fs::remove_file(path).unwrap();
    }
}

fn run(me: &Me, world: &Comm, operation: &Collective) {
    me.measure(|| world.collective(operation).unwrap());
}

fn bcast(me: &Me, world: &Arc<Comm>) {
    let word = &mut [world.rank()];
    run(me, world, &Collective::Bcast(bytes(word), ROOT));
    assert_eq!(word, &[1]);
}

fn sum(me: &Me, make: fn(Operands, Reduction) -> Collective, expected: fn(usize, usize) -> Option<usize>) {
    in_job(me, |me, world| {
        let mut result = 0;
        let (operands, sum) = summing(&[1], &mut result);
        run(me, world, &make(operands, sum));
        assert!(expected(world.rank(), world.size()).is_none_or(|expected| expected == result as usize));
    });
}

fn reduce_scatter(me: &Me, world: &Arc<Comm>) {
    let (terms, mut result): (Vec<u32>, _) = ((0..world.size() as u32).collect(), 0);
    let (operands, sum) = summing(&terms, &mut result);
    run(me, world, &Collective::ReduceScatter(operands, vec![1; world.size()], sum));
    assert_eq!(result as usize, world.rank() * world.size());
}

fn gather(me: &Me, make: fn(Option<Buffer>, Blocks) -> Collective) {
    in_job(me, |me, world| {
        let (mine, mut all) = (&mut [world.rank() as u8], vec![0; world.size()]);
        run(me, world, &make(Some(bytes(mine)), blocks(&mut all)));
        assert!(world.rank() != 1 || all.iter().enumerate().all(|(rank, got)| *got == rank as u8));
    });
}

fn scatter(me: &Me, make: fn(Blocks, Option<Buffer>, Root) -> Collective) {
    in_job(me, |me, world| {
        let (mine, mut all): (_, Vec<_>) = (&mut [0u8], (0..world.size()).map(|rank| rank as u8).collect());
        run(me, world, &make(blocks(&mut all), Some(bytes(mine)), ROOT));
        assert_eq!(mine, &[world.rank() as u8]);
    });
}

fn alltoall(me: &Me, make: fn(Option<Blocks>, Blocks) -> Collective) {
    in_job(me, |me, world| {
        let value = |from: usize, to: usize| (3 * from + to) as u8;
        let mut out: Vec<_> = (0..world.size()).map(|to| value(world.rank(), to)).collect();
        let mut back = vec![0; world.size()];
        run(me, world, &make(Some(blocks(&mut out)), blocks(&mut back)));
        assert!(back.iter().enumerate().all(|(from, got)| *got == value(from, world.rank())));
    });
}
