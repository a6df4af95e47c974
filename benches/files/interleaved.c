// interleaved FILE: all ranks write 256 MiB together, in turns of 64 bytes. Prints the seconds from the view to the close.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOTAL = 256 << 20, PIECE = 64 };

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Datatype turns;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int pieces = TOTAL / PIECE / ranks, words = pieces * PIECE / sizeof(unsigned);
    unsigned *data = malloc(words * sizeof *data);
    for (int i = 0; i < words; i++)
        data[i] = (unsigned)i * ranks + rank;
    MPI_Type_vector(pieces, PIECE, PIECE * ranks, MPI_BYTE, &turns);
    MPI_Type_commit(&turns);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_File_set_view(file, PIECE * rank, MPI_BYTE, turns, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, data, pieces * PIECE, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%.3f\n", MPI_Wtime() - start);

    MPI_Type_free(&turns);
    free(data);
    MPI_Finalize();
    return 0;
}
