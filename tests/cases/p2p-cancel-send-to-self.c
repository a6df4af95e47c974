// ranks: 1
// A send to oneself that has been cancelled says so at the first test. Programs that see otherwise go on to receive it.
#include "check.h"

int main(int argc, char **argv)
{
    int done = 0, cancelled = 0;
    MPI_Request request;
    MPI_Status status;
    MPI_Init(&argc, &argv);
    MPI_Issend(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_SELF, &request);
    MPI_Probe(0, 1, MPI_COMM_SELF, &status);
    MPI_Cancel(&request);
    MPI_Test(&request, &done, &status);
    CHECK(done);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Finalize();
    return 0;
}
