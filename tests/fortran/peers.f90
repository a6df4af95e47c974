! ranks: 2
! What the modules of MPICH and Open MPI leave to their libraries, in MPI 3.1, so that theirs build it too.
module callbacks
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer :: calls = 0
contains
  subroutine subtract(in, inout, count, datatype)
    type(c_ptr), value :: in, inout
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: left, right
    call check(datatype == MPI_INTEGER .and. count == 1, 'an operation gets a handle of Fortran')
    call c_f_pointer(in, left)
    call c_f_pointer(inout, right)
    right = left - right
  end subroutine

  subroutine on_error(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    call check(comm == MPI_COMM_SELF .and. code /= MPI_SUCCESS, 'a handler gets a handle of Fortran')
    calls = calls + 1
  end subroutine

  logical function is_world(anything)
    class(*), intent(in) :: anything
    is_world = storage_size(anything) == 32 .and. transfer(anything, 0) == MPI_COMM_WORLD%MPI_VAL
  end function

  include 'check.inc'
end module

subroutine with_module(rank)
  use mpi
  use callbacks, only: check
  implicit none
  integer :: rank, bytes, total(1), ierror
  double precision :: reals(3)
  call MPI_Sizeof(reals, bytes, ierror)
  call check(bytes == 8, 'MPI_SIZEOF of the module mpi')
  total = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  call check(total(1) == 3, 'MPI_IN_PLACE of the module mpi')
end subroutine

program peers
  use callbacks
  implicit none
  integer :: rank, value, bytes, key, ierror, grid(4, 3), none(1), sources, targets
  integer, asynchronous :: got(6)
  integer(MPI_ADDRESS_KIND) :: attribute, state = 0, position = 0
  character(8) :: packed
  logical :: flag
  type(MPI_Comm) :: copy
  type(MPI_Errhandler) :: handler
  type(MPI_Op) :: op
  type(MPI_Request) :: requests(1)
  type(MPI_Status) :: status

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Sizeof((1d0, 0d0), bytes, ierror)
  call check(bytes == 16 .and. is_world(MPI_COMM_WORLD), 'MPI_SIZEOF, and a handle as class(*)')

  grid = reshape([(value + 100 * rank, value = 1, 12)], [4, 3])
  call MPI_Irecv(got, 6, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, requests(1))
  call MPI_Send(grid(4:2:-2, :), 6, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD)
  call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE)
  call check(all(got == [4, 2, 8, 6, 12, 10] + 100 * (1 - rank)), 'a section')
  call check(requests(1) == MPI_REQUEST_NULL .and. MPI_STATUSES_IGNORE(1)%MPI_TAG == 0, 'MPI_STATUSES_IGNORE')
  call MPI_Sendrecv_replace(value, 1, MPI_INTEGER, 1 - rank, 9, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status)
  call check(status%MPI_SOURCE == 1 - rank .and. status%MPI_TAG == 9, 'a status')
  call MPI_Pack_external('external32', 65, 1, MPI_INTEGER, packed, 8_MPI_ADDRESS_KIND, position)
  call check(position == 4 .and. packed(4:4) == 'A', 'a string beside buffers')

  value = rank + 5
  call MPI_Op_create(subtract, .false., op)
  call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, op, MPI_COMM_WORLD)
  call check(value == -1, 'MPI_IN_PLACE')
  call MPI_Comm_create_errhandler(on_error, handler)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler)
  call MPI_Send(value, 1, MPI_INTEGER, 7, 0, MPI_COMM_SELF, ierror)
  call check(calls == 1 .and. ierror /= MPI_SUCCESS, 'an error handler')

  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, attribute, flag)
  call check(flag .and. attribute >= 32767, 'MPI_TAG_UB')
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, state)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 42_MPI_ADDRESS_KIND)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy)
  call MPI_Comm_get_attr(copy, key, attribute, flag)
  call check(flag .and. attribute == 42 .and. copy /= MPI_COMM_WORLD, 'MPI_COMM_DUP_FN')
  call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 0, none, MPI_UNWEIGHTED, 0, none, MPI_UNWEIGHTED, MPI_INFO_NULL, &
    .false., copy)
  call MPI_Dist_graph_neighbors_count(copy, sources, targets, flag)
  call check(.not. flag, 'MPI_UNWEIGHTED')

  call with_module(rank)
  call MPI_Finalize()
end program
