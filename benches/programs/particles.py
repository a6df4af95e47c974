"""Moves particles between ranks as a Python program would, pickled and in buffers, and prints the time."""

from array import array

from mpi4py import MPI

STEPS, PARTICLES, HALO = 8000, 64, 4096

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
particles = list(range(rank * PARTICLES, (rank + 1) * PARTICLES))
edge, halo, total = array("d", [rank] * HALO), array("d", [0] * HALO), array("d", [0])

world.Barrier()
start = MPI.Wtime()
for _ in range(STEPS):
    for direction in (1, -1):
        world.Sendrecv(edge, (rank + direction) % size, recvbuf=halo, source=(rank - direction) % size)
    particles = [particle for part in world.alltoall([particles[to::size] for to in range(size)]) for particle in part]
    total[0] = sum(particles)
    world.Allreduce(MPI.IN_PLACE, total)
    assert total[0] == sum(range(size * PARTICLES)) and halo[-1] == (rank + 1) % size
if rank == 0:
    print("mpi4py", MPI.Wtime() - start)
