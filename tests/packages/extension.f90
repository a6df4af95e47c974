! A library that Python loads, and that uses a communicator of mpi4py's.
function count_ranks(handle) result(count) bind(C)
  use, intrinsic :: iso_c_binding, only: c_int
  use mpi_f08
  implicit none
  integer(c_int), value :: handle
  integer(c_int) :: count
  count = 1
  call MPI_Allreduce(MPI_IN_PLACE, count, 1, MPI_INTEGER, MPI_SUM, MPI_Comm(handle))
end function
