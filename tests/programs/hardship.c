// hardship WHAT [NUMBER]: a job that strangers call, that is flooded, or that runs out of something.
#include "check.h"
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define IS(name) (strcmp(argv[1], name) == 0)

static long status_kib(const char *format)
{
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file))
        sscanf(line, format, &kib);
    fclose(file);
    CHECK(kib >= 0);
    return kib;
}

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max = value < limit.rlim_max ? value : limit.rlim_max;
    CHECK(setrlimit(resource, &limit) == 0);
}

/* Calls each port that this process listens on, and leaves the connections open. */
static void call_own_ports(int calls, int garbage_ints)
{
    int ports = 0, *garbage = new_ints(garbage_ints);
    for (int fd = 0; fd < 100; fd++) {
        struct sockaddr_in port;
        int listening = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening});
        if (!listening || getsockname(fd, (void *)&port, &(socklen_t){sizeof port}) != 0 || port.sin_family != AF_INET)
            continue;
        ports++;
        for (int call = 0; call < calls; call++) {
            int caller = socket(AF_INET, SOCK_STREAM, 0);
            CHECK(connect(caller, (void *)&port, sizeof port) == 0);
            fill(garbage, garbage_ints, call);
            if (garbage_ints > 0)
                send(caller, garbage, 1 + pattern(call, 0) % (garbage_ints * sizeof(int)), MSG_NOSIGNAL);
        }
    }
    CHECK(ports > 0);
    free(garbage);
}

static void exchange(int distance, int count)
{
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), from = (rank + size - distance) % size;
    int *out = new_ints(count), *in = new_ints(count);
    fill(out, count, rank);
    MPI_Sendrecv(out, count, MPI_INT, (rank + distance) % size, 0, in, count, MPI_INT, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(filled(in, count, from));
    free(out);
    free(in);
}

/* The idle callers come before any rank has called another, and the garbage comes throughout. */
static void strangers(void)
{
    set_limit(RLIMIT_NOFILE, 4096);
    call_own_ports(500, 0);
    for (int round = 0; round < 20; round++) {
        call_own_ports(10, round % 2 ? 1000 : 10);
        exchange(round % size_of(MPI_COMM_WORLD), 1 << round);
    }
}

/* Rank 1 offers ten times the budget, of which rank 0 may keep that and 200 bytes for each envelope. */
static void flood(long budget_kib)
{
    enum { INTS = 1024, SLACK_KIB = 1024 };
    int messages = 10 * budget_kib * 1024 / (INTS * sizeof(int)), *data = new_ints(INTS + messages);
    long before = status_kib("RssAnon: %ld");
    if (rank_in(MPI_COMM_WORLD) == 1) {
        MPI_Request *requests = malloc(messages * sizeof *requests);
        fill(data, INTS + messages, 7);
        for (int i = 0; i < messages; i++)
            MPI_Isend(data + i, INTS, MPI_INT, 0, 1, MPI_COMM_WORLD, &requests[i]);
        MPI_Send(NULL, 0, MPI_INT, 0, 2, MPI_COMM_WORLD);
        MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Recv(NULL, 0, MPI_INT, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < messages; i++) {
        MPI_Recv(data, INTS, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(data[0] == pattern(7, i) && data[INTS - 1] == pattern(7, i + INTS - 1));
    }
    long grown = status_kib("VmHWM: %ld") - status_kib("RssFile: %ld") - status_kib("RssShmem: %ld") - before;
    printf("%ld KiB for %d messages\n", grown, messages);
    CHECK(grown < budget_kib * 5 / 4 + messages * 200L / 1024 + SLACK_KIB);
}

int main(int argc, char **argv)
{
    void *memory;
    MPI_Win win;
    if (IS("descriptors")) {
        /* All gaps are filled, so that exactly NUMBER more can be opened. */
        while (dup(0) < 63)
            ;
        set_limit(RLIMIT_NOFILE, 64 + atoi(argv[2]));
    }
    MPI_Init(&argc, &argv);
    if (IS("alloc-mem") || IS("window") || IS("heap"))
        set_limit(RLIMIT_AS, (status_kib("VmSize: %ld") << 10) + (32 << 20));
    if (IS("alloc-mem"))
        MPI_Alloc_mem(1 << 30, MPI_INFO_NULL, &memory);
    if (IS("window"))
        MPI_Win_allocate(1 << 30, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    /* Envelopes are never refused, so these fill the library's own heap. */
    for (int i = 0; IS("heap") && i < 1 << 24; i++)
        MPI_Send(NULL, 0, MPI_INT, rank_in(MPI_COMM_WORLD), 1, MPI_COMM_WORLD);
    if (IS("strangers"))
        strangers();
    if (IS("flood"))
        flood(atol(argv[2]));
    exchange(1, 100);
    MPI_Finalize();
    return 0;
}
