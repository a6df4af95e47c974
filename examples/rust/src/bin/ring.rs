//! A list goes round the ranks, and each adds itself.

fn main() -> railmpi::Result<()> {
    railmpi::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let mut visited = if rank == 0 { Vec::new() } else { world.recv_vec(rank - 1, 0)?.0 };
        visited.push(rank);
        let sending = world.start_send(visited, (rank + 1) % size, 0)?;
        if rank == 0 {
            let (visited, _) = world.recv_vec::<usize>(size - 1, 0)?;
            assert!(visited.iter().copied().eq(0..size));
            println!("the list has visited {visited:?}");
        }
        sending.wait().map(drop)
    })
}
