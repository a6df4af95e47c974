! ranks: 2
! mpi_f08 moves the elements of an array section and no others, also after the call has returned.
program sections
  use mpi_f08
  implicit none
  integer, asynchronous :: from(6, 5), into(6, 5), exposed(4)
  integer :: expected(6, 5), flat(9), rank, other, i, round, ierr
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
  type(MPI_Datatype) :: pair
  type(MPI_Win) :: win

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  other = 1 - rank
  from = reshape([(i, i = 1, 30)], shape(from))

  call reset()
  call MPI_Sendrecv(from(2, :), 5, MPI_INTEGER, other, 3, into(5, 5:1:-1), 5, MPI_INTEGER, other, 3, MPI_COMM_WORLD, status)
  expected(5, 5:1:-1) = from(2, :)
  call check(all(into == expected) .and. status%MPI_SOURCE == other, 'a blocking call')

  call reset()
  call MPI_Irecv(into(1:5:2, 1:5:2), 8_MPI_COUNT_KIND, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Barrier(MPI_COMM_WORLD)
  call MPI_Type_contiguous(2, MPI_INTEGER, pair)
  call MPI_Type_commit(pair)
  call MPI_Isend(from(2:4, 2:4), 4, pair, other, 0, MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  flat = reshape(from(2:4, 2:4), [9])
  flat(9) = 0
  expected(1:5:2, 1:5:2) = reshape(flat, [3, 3])
  call check(all(into == expected) .and. all(requests == MPI_REQUEST_NULL), 'a part of a section, without blocking')

  call reset()
  call MPI_Iallreduce(from(1, :), into(2, :), 5, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  expected(2, :) = 2 * from(1, :)
  call check(all(into == expected), 'a nonblocking reduction')

  call MPI_Allreduce_init(MPI_IN_PLACE, into(2, :), 5, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, requests(1))
  do round = 1, 2
    into(2, :) = round
    call MPI_Start(requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check(all(into(2, :) == 2 * round), 'a persistent reduction reads its section at each start')
  end do
  call MPI_Request_free(requests(1))

  exposed = 0
  call MPI_Win_create(exposed, 16_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
  call MPI_Win_fence(0, win)
  call MPI_Accumulate(from(3, 1:4), 4, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 4, MPI_INTEGER, MPI_SUM, win)
  call MPI_Win_fence(0, win)
  call check(all(exposed == from(3, 1:4)), 'a one-sided call')
  call MPI_Win_free(win)

  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
  call MPI_Irecv(into(1, :), 6, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1), ierr)
  call check(ierr /= MPI_SUCCESS, 'a section that is too short is refused')
  call MPI_Finalize()
contains
  subroutine reset()
    into = 0
    expected = 0
  end subroutine

  include 'check.inc'
end program
