// ranks: 3
/* Ranks write interleaved bytes of a growing file at the same time, each on its own, with and without sieving. */
#include "check.h"

enum { BYTES = 30000, ROUNDS = 40 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    const char *path = scratch_path();
    int me = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    unsigned char *bytes = malloc((size_t)BYTES * size);
    MPI_Datatype cyclic;
    MPI_File file;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "romio_ds_write", me == 0 ? "disable" : "automatic");
    MPI_Type_create_resized(MPI_BYTE, 0, size, &cyclic);
    MPI_Type_commit(&cyclic);
    OK(MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, hints, &file));
    OK(MPI_File_set_view(file, me, MPI_BYTE, cyclic, "native", MPI_INFO_NULL));
    for (int round = 0; round < ROUNDS; round++) {
        memset(bytes, 1 + round * size + me, BYTES);
        MPI_Barrier(MPI_COMM_WORLD);
        OK(MPI_File_write(file, bytes, BYTES, MPI_BYTE, MPI_STATUS_IGNORE));
    }
    OK(MPI_File_close(&file));

    FILE *written = fopen(path, "r");
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(fread(bytes, size, BYTES, written) == BYTES);
        for (int i = 0; i < BYTES * size; i++)
            CHECK(bytes[i] == 1 + round * size + i % size);
    }
    CHECK(fgetc(written) == EOF);
    MPI_Barrier(MPI_COMM_WORLD);
    unlink(path);
    MPI_Info_free(&hints);
    MPI_Type_free(&cyclic);
    MPI_Finalize();
    return 0;
}
