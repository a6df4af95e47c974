#!/bin/sh
# Under each flag, in each binding, default reals are summed in place and statuses are ignored; or the build fails.
. "$(dirname "$0")/check.sh"

for way in "implicit none; include 'mpif.h'" "use mpi; implicit none" "use mpi_f08; implicit none"; do
    {
        echo "program flags"
        echo "$way" | tr ';' '\n'
        cat <<'END'
  integer :: ierror, key
  real :: x(3) = [1, 2, 3], y(3)
  complex :: z = (1, 2)
  call MPI_Init(ierror)
  call MPI_Allreduce(MPI_IN_PLACE, x(1), 3, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, ierror)
  call MPI_Sendrecv(x, 3, MPI_REAL, 0, 7, y, 3, MPI_REAL, 0, 7, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierror)
  y(1) = y(1) + sum(transfer(MPI_STATUS_IGNORE, [0]))
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND, ierror)
  if (any(y /= [2, 4, 6]) .or. MPI_COMM_SELF == MPI_COMM_WORLD .or. .not. MPI_Wtick() < 1) print *, y
  call MPI_Type_size(MPI_COMPLEX, key, ierror)
  if (key /= storage_size(z) / 8) print *, 'MPI_COMPLEX has', key
  call MPI_Finalize(ierror)
end program
END
    } >flags.f90
    for flag in -fdefault-real-8 -freal-4-real-8 -fsecond-underscore -fno-underscoring; do
        $MPIFORT $flag flags.f90 -o flags 2>log || fail "$way $flag: $(cat log)"
        same "$way $flag" "" "$(launch -n 2 ./flags 2>&1)"
    done
    for flag in -fdefault-integer-8 -freal-8-real-16 -fdefault-real-16; do
        ! $MPIFORT $flag flags.f90 -o flags 2>log || fail "$way $flag: it is built"
    done
done
