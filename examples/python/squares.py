"""Each rank squares its number, and rank 0 collects the results. It needs mpi4py."""

from mpi4py import MPI

world = MPI.COMM_WORLD
squares = world.gather(world.rank**2, root=0)
if world.rank == 0:
    assert squares == [rank**2 for rank in range(world.size)]
    print("the squares are", squares)
