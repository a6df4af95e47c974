/* The C half of languages.f90. Each function returns a LOGICAL. */
#include <mpi.h>

int c_sees_attributes_(MPI_Fint *wide_key, MPI_Fint *narrow_key, MPI_Fint *result) {
    MPI_Comm copy;
    MPI_Aint *wide;
    int *narrow, has_wide, has_narrow;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_get_attr(copy, *wide_key, &wide, &has_wide);
    MPI_Comm_get_attr(copy, *narrow_key, &narrow, &has_narrow);
    int right = has_wide && has_narrow && *wide == ((MPI_Aint)1 << 40) + 5 && *narrow == -3;
    MPI_Comm_set_attr(copy, *wide_key, (void *)4096);
    *result = MPI_Comm_c2f(copy);
    return right;
}

int c_reduces_(MPI_Fint *comm, MPI_Fint *op, MPI_Fint *result) {
    MPI_Status status;
    int number = 3;
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INTEGER, MPI_Op_f2c(*op), MPI_Comm_f2c(*comm));
    MPI_Sendrecv_replace(&number, 1, MPI_INTEGER, 0, 9, 0, 9, MPI_COMM_SELF, &status);
    MPI_Status_c2f(&status, result);
    return number == 9;
}

int c_knows_ignored_(MPI_Fint *one, MPI_Fint *many) {
    return one == MPI_F_STATUS_IGNORE && many == MPI_F_STATUSES_IGNORE;
}
