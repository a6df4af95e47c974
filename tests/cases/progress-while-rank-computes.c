// ranks: 3
/* Rank 1 starts something and leaves MPI. It comes back only when rank 2 has finished its part, or the file is written. */
#include "check.h"

#include <sys/stat.h>

enum { LONG = 1 << 19 };

static char flag[4200];
static int me;

static void stay_away_until_size(const char *path, off_t size)
{
    struct stat status;
    for (int waited = 0; stat(path, &status) != 0 || status.st_size < size; waited++) {
        CHECK(waited < 3000);
        usleep(10000);
    }
}

/* Rank 2 says that one more step is done, and rank 1 waits for that outside MPI. */
static void end_step(void)
{
    static int steps;
    steps++;
    if (me == 1)
        stay_away_until_size(flag, steps);
    if (me == 2) {
        FILE *file = fopen(flag, "a");
        CHECK(file && fputc('.', file) == '.' && fclose(file) == 0);
    }
}

/* The first of them makes the connection. */
static void transfers(int *data)
{
    for (int len = 1; len <= LONG; len *= 512) {
        MPI_Request request = MPI_REQUEST_NULL;
        fill(data, len, me);
        if (me == 1)
            MPI_Irecv(data, len, MPI_INT, 2, 0, MPI_COMM_WORLD, &request);
        if (me == 2) {
            usleep(50000);
            MPI_Ssend(data, len, MPI_INT, 1, 0, MPI_COMM_WORLD);
        }
        end_step();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(filled(data, len, me ? 2 : 0));
    }
    MPI_Datatype alternate;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Type_vector(LONG / 2, 1, 2, MPI_INT, &alternate);
    MPI_Type_commit(&alternate);
    fill(data, LONG, me);
    if (me == 1)
        MPI_Isend(data, 1, alternate, 2, 0, MPI_COMM_WORLD, &request);
    if (me == 2) {
        MPI_Recv(data, LONG / 2, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(data[LONG / 2 - 1] == pattern(1, LONG - 2));
    }
    end_step();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Type_free(&alternate);
}

static void collectives(int *data)
{
    MPI_Request requests[2];
    for (int i = 0; i < LONG; i++)
        data[i] = i + me;
    MPI_Iallreduce(MPI_IN_PLACE, data, LONG, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[1]);
    if (me != 1)
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    end_step();
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(data[0] == 3 && data[LONG - 1] == 3 * LONG);
}

static void files(int *data, const char *path)
{
    MPI_Comm comm;
    MPI_File file;
    MPI_Request request = MPI_REQUEST_NULL;
    const MPI_Offset bytes = LONG * sizeof(int);
    /* Rank 1 comes first, and so keeps the shared pointer and the lock. */
    MPI_Comm_split(MPI_COMM_WORLD, 0, me != 1, &comm);
    OK(MPI_File_open(comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    fill(data, LONG, me);
    if (me == 1) {
        OK(MPI_File_iwrite_at(file, 0, data, LONG, MPI_INT, &request));
        stay_away_until_size(path, bytes);
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));

    OK(MPI_File_iwrite_at_all(file, (me + 1) * bytes, data, LONG, MPI_INT, &request));
    if (me != 1)
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    end_step();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));

    OK(MPI_File_set_atomicity(file, 1));
    if (me == 2)
        OK(MPI_File_write_shared(file, data, LONG, MPI_INT, MPI_STATUS_IGNORE));
    end_step();
    MPI_Barrier(comm);
    for (int block = 0; block < 4; block++) {
        OK(MPI_File_read_at(file, block * bytes, data, LONG, MPI_INT, MPI_STATUS_IGNORE));
        CHECK(filled(data, LONG, block ? block - 1 : 2));
    }
    OK(MPI_File_close(&file));
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    const char *path = scratch_path();
    int *data = new_ints(LONG);
    me = rank_in(MPI_COMM_WORLD);
    snprintf(flag, sizeof flag, "%s.steps", path);
    transfers(data);
    collectives(data);
    files(data, path);
    if (me == 2)
        unlink(flag);
    MPI_Finalize();
    return 0;
}
