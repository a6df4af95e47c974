! ranks: 1
! A handle may be kept in a polymorphic variable, for which a compiler needs a description of its type.
program polymorphic
  use mpi_f08
  implicit none
  class(*), allocatable :: kept
  allocate (kept, source=MPI_COMM_WORLD)
  call check(storage_size(kept) == storage_size(0), 'a handle is as large as an INTEGER')
contains
  include 'check.inc'
end program
