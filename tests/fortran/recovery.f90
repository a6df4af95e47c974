! ranks: 2
! The calls of fault tolerance, whose nonblocking forms store their results when they complete.
program recovery
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Comm), asynchronous :: smaller
  type(MPI_Request) :: request
  integer, asynchronous :: flag
  integer :: rank, size, code
  logical :: is_revoked

  call MPI_Init()
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  call MPI_Comm_rank(comm, rank)
  if (rank == 0) call MPIX_Comm_revoke(comm)
  call MPI_Barrier(comm, code)
  call MPIX_Comm_is_revoked(comm, is_revoked)
  call check(code == MPIX_ERR_REVOKED .and. is_revoked, 'a revocation ends a barrier')
  flag = 5 + rank
  call MPIX_Comm_iagree(comm, flag, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call check(flag == 4, 'an agreement is the bitwise AND')
  call MPIX_Comm_ishrink(comm, smaller, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call MPI_Comm_size(smaller, size, code)
  call check(code == MPI_SUCCESS .and. size == 2, 'a shrink keeps the living')
  call MPI_Finalize()
contains
  include 'check.inc'
end program
