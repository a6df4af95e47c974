! ranks: 2
! Addresses keep 64 bits, LOGICALs are true ones, strings are padded, and indexes count from one.
program arguments
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: huge_extent = 2_MPI_ADDRESS_KIND**40
  integer(MPI_ADDRESS_KIND) :: lower, extent
  integer :: ierr, wide, cart, dims(2), coords(2), info, length, requests(3), indexes(3), done, number
  logical :: periods(2), flag
  character(16) :: text
  type(c_ptr) :: memory
  real(8), pointer :: reals(:)

  call MPI_Init(ierr)
  call MPI_Type_create_resized(MPI_INTEGER, -huge_extent, huge_extent, wide, ierr)
  call MPI_Type_get_extent(wide, lower, extent, ierr)
  call check(lower == -huge_extent .and. MPI_Aint_add(extent, lower) == 0, 'addresses have 64 bits')
  call MPI_Alloc_mem(80_MPI_ADDRESS_KIND, MPI_INFO_NULL, memory, ierr)
  call c_f_pointer(memory, reals, [10])
  reals = 1
  call MPI_Sizeof(reals, length, ierr)
  call check(length == 8, 'MPI_SIZEOF')
  call MPI_Free_mem(reals, ierr)

  call MPI_Cart_create(MPI_COMM_WORLD, 2, [2, 1], [.true., .false.], .false., cart, ierr)
  call MPI_Cart_get(cart, 2, dims, periods, coords, ierr)
  call check(all(transfer(periods, dims) == transfer([.true., .false.], dims)), 'LOGICALs')

  call MPI_Comm_set_name(cart, ' a grid   ', ierr)
  text = repeat('x', 16)
  call MPI_Comm_get_name(cart, text, length, ierr)
  call check(text == ' a grid' .and. length == 7, 'a name keeps its leading blanks')
  call MPI_Info_create(info, ierr)
  call MPI_Info_set(info, '  key ', ' value  ', ierr)
  length = 3
  call MPI_Info_get_string(info, 'key', length, text, flag, ierr)
  call check(flag .and. text == 'val' .and. length == 5, 'a length leaves out the terminator')
  call MPI_Info_get(info, 'absent', 16, text, flag, ierr)
  call check(.not. flag .and. text == 'val', 'an absent value leaves the string alone')

  requests = MPI_REQUEST_NULL
  call MPI_Waitany(3, requests, done, MPI_STATUS_IGNORE, ierr)
  call check(done == MPI_UNDEFINED, 'no index')
  call MPI_Irecv(number, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_SELF, requests(3), ierr)
  call MPI_Waitsome(3, requests, done, indexes, MPI_STATUSES_IGNORE, ierr)
  call check(done == 1 .and. indexes(1) == 3, 'indexes count from one')
  call MPI_Finalize(ierr)
contains
  include 'check.inc'
end program
