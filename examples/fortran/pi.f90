! Each rank integrates its share of 4 / (1 + x^2), and the sum is pi.
program pi
  use mpi
  implicit none
  integer, parameter :: strips = 100000
  integer :: rank, ranks, strip, error
  double precision :: part, total

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  part = 0
  do strip = rank, strips - 1, ranks
    part = part + 4 / (1 + ((strip + 0.5d0) / strips)**2) / strips
  end do
  call MPI_Allreduce(part, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (rank == 0) print '(a, f12.10)', 'pi is about ', total
  call MPI_Finalize(error)
  if (abs(total - acos(-1d0)) > 1d-9) error stop 'the sum is wrong'
end program pi
