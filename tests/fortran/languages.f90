! ranks: 2
! Fortran starts MPI and C uses it: handles, statuses, attributes and callbacks cross in both directions.
module callbacks
  use mpi
  implicit none
  integer :: raised = MPI_SUCCESS
contains
  subroutine add_state(comm, key, state, value, copy, flag, ierr)
    integer :: comm, key, ierr
    integer(MPI_ADDRESS_KIND) :: state, value, copy
    logical :: flag
    copy = value + state
    flag = comm == MPI_COMM_WORLD .and. key /= MPI_KEYVAL_INVALID
    ierr = MPI_SUCCESS
  end subroutine

  subroutine multiply(from, into, count, datatype)
    integer :: count, datatype, from(count), into(count)
    if (datatype == MPI_INTEGER) into = into * from
  end subroutine

  subroutine note(comm, code)
    integer :: comm, code
    if (comm == MPI_COMM_WORLD) raised = code
  end subroutine
end module

program languages
  use callbacks
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: large = 2_MPI_ADDRESS_KIND**40
  integer(MPI_ADDRESS_KIND) :: value
  integer :: ierr, wide, narrow, op, handler, copy, status(MPI_STATUS_SIZE), count
  logical :: flag
  logical, external :: c_sees_attributes, c_reduces, c_knows_ignored

  call MPI_Init(ierr)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, flag, ierr)
  call check(flag .and. value >= 32767 .and. value <= huge(0), 'a predefined attribute is a value')
  call MPI_Comm_create_keyval(add_state, MPI_COMM_NULL_DELETE_FN, wide, 5_MPI_ADDRESS_KIND, ierr)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, narrow, 0, ierr)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, wide, large, ierr)
  call MPI_Attr_put(MPI_COMM_WORLD, narrow, -3, ierr)
  call check(c_sees_attributes(wide, narrow, copy), 'C gets pointers to the copies')
  call MPI_Comm_get_attr(copy, narrow, value, flag, ierr)
  call check(flag .and. value == -3, 'an INTEGER attribute keeps its sign')
  call MPI_Comm_get_attr(copy, wide, value, flag, ierr)
  call check(flag .and. value == 4096, 'an address from C is an integer')

  call MPI_Op_create(multiply, .true., op, ierr)
  call check(c_reduces(copy, op, status), 'C applies an operation of Fortran')
  call MPI_Get_count(status, MPI_INTEGER, count, ierr)
  call check(status(MPI_TAG) == 9 .and. count == 1, 'a status from C')
  call check(c_knows_ignored(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE), 'MPI_F_STATUS_IGNORE')

  call MPI_Comm_create_errhandler(note, handler, ierr)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, ierr)
  call MPI_Send(count, 1, MPI_INTEGER, 99, 0, MPI_COMM_WORLD, ierr)
  call check(ierr /= MPI_SUCCESS .and. raised == ierr, 'an error handler in Fortran')
  call MPI_Finalize(ierr)
contains
  include 'check.inc'
end program
