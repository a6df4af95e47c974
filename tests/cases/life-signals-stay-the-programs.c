// ranks: 2
/* The program's signal stack stays, and no thread of the library takes a signal that the program waits for. */
#include "check.h"
#include <signal.h>

int main(int argc, char **argv)
{
    static char room[32 << 10];
    stack_t stack = {.ss_sp = room, .ss_size = sizeof room};
    CHECK(sigaltstack(&stack, NULL) == 0);
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == room);
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    usleep(20000);
    CHECK(sigtimedwait(&set, NULL, &(struct timespec){0}) == SIGUSR1);
    return MPI_Finalize();
}
