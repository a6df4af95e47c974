// ranks: 1 3 4
// A collective write of small interleaved pieces puts each where its view says and leaves the holes alone, also when
// it takes several rounds. A collective read gives them back, and stops at the end of the file. The nonblocking
// forms do the same, and return before the other ranks have called them.
#include "check.h"
#include <arpa/inet.h>

enum { PIECE = 3, PIECES = 5000, COUNT = PIECE * PIECES };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), row = PIECE * size + 1;
    int *mine = new_ints(COUNT), *back = new_ints(COUNT + PIECE), *whole = new_ints(row * PIECES);
    MPI_Datatype piece, spaced;
    MPI_File file;
    MPI_Info info;
    MPI_Status status;
    MPI_Type_contiguous(PIECE, MPI_INT, &piece);
    MPI_Type_create_resized(piece, 0, row * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", "10000");
    OK(MPI_File_open(MPI_COMM_WORLD, scratch_path(), MPI_MODE_CREATE | MPI_MODE_RDWR, info, &file));
    OK(MPI_File_write_at_all(file, 0, whole, rank == 0 ? row * PIECES : 0, MPI_INT, MPI_STATUS_IGNORE));

    OK(MPI_File_set_view(file, rank * PIECE * sizeof(int), MPI_INT, spaced, "native", MPI_INFO_NULL));
    MPI_Request requests[2];
    fill(mine, COUNT, size + rank);
    MPI_Recv(NULL, 0, MPI_INT, rank > 0 ? rank - 1 : MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    OK(MPI_File_iwrite_all(file, mine, COUNT / 2, MPI_INT, &requests[0]));
    OK(MPI_File_iwrite_all(file, mine + COUNT / 2, COUNT / 2, MPI_INT, &requests[1]));
    MPI_Ssend(NULL, 0, MPI_INT, rank + 1 < size ? rank + 1 : MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    OK(MPI_File_iread_at_all(file, 0, back, COUNT + PIECE, MPI_INT, &requests[0]));
    OK(MPI_Wait(&requests[0], &status));
    CHECK(count_of(&status, MPI_INT) == COUNT && filled(back, COUNT, size + rank) && back[COUNT] == -1);

    fill(mine, COUNT, rank);
    OK(MPI_File_seek(file, 0, MPI_SEEK_SET));
    OK(MPI_File_write_all(file, mine, COUNT, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == COUNT);
    OK(MPI_File_read_at_all(file, 0, back, COUNT + PIECE, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == COUNT && filled(back, COUNT, rank) && back[COUNT] == -1);

    OK(MPI_File_set_view(file, rank * PIECE * sizeof(int), MPI_INT, spaced, "external32", MPI_INFO_NULL));
    OK(MPI_File_read_all(file, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < COUNT; i++)
        CHECK(back[i] == (int)ntohl(mine[i]));
    OK(MPI_File_write_at_all(file, 0, back, COUNT, MPI_INT, MPI_STATUS_IGNORE));

    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_read(file, whole, row * PIECES, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < row * PIECES; i++) {
        int column = i % row;
        CHECK(whole[i] == (column == row - 1 ? -1 : pattern(column / PIECE, i / row * PIECE + column % PIECE)));
    }
    OK(MPI_File_close(&file));
    MPI_Finalize();
    return 0;
}
