// limits CHECK: does one thing at length, and checks what that has consumed.
#include "check.h"
#include <dirent.h>
#include <sys/resource.h>

static long own_kib(void)
{
    char line[256];
    long total = 0, kib;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "Private_Dirty: %ld", &kib) == 1)
            total += kib;
    fclose(file);
    return total;
}

static int entries(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The processes, dead or alive, that have this parent. */
static int children_of(pid_t parent)
{
    int count = 0, ppid;
    char path[300];
    DIR *folder = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(folder));) {
        snprintf(path, sizeof path, "/proc/%s/stat", entry->d_name);
        FILE *file = atoi(entry->d_name) ? fopen(path, "r") : NULL;
        if (file) {
            count += fscanf(file, "%*d (%*[^)]) %*c %d", &ppid) == 1 && ppid == parent;
            fclose(file);
        }
    }
    closedir(folder);
    return count;
}

static double processor_seconds(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static void hello(int rank)
{
    int ranks = 1;
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks\n", ranks);
}

/* Rank 1 waits in a receive, and the others in a barrier that has its shared memory by then. */
static void idle(int rank)
{
    for (int i = 0; i < 20; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    double before = processor_seconds();
    if (rank == 0) {
        sleep(5);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(processor_seconds() - before < 0.02 * 5);
    CHECK(own_kib() < 8 * 1024);
}

static void communicators(void)
{
    enum { ALIVE = 100000, CHURNED = 1000000 };
    static MPI_Comm comms[ALIVE];
    for (int i = 0; i < ALIVE; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < ALIVE; i++) {
        int sum = i;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comms[i]);
        CHECK(sum == i * size_of(comms[i]));
        MPI_Comm_free(&comms[i]);
    }
    long before = own_kib();
    for (int i = 0; i < CHURNED; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
        MPI_Comm_free(&comms[0]);
    }
    CHECK(own_kib() - before < 1024);
}

static void spawn(char **argv)
{
    MPI_Comm other;
    int word = 7, descriptors = 0, of_launcher = 0;
    char launcher[64];
    snprintf(launcher, sizeof launcher, "/proc/%d/fd", getppid());
    long kib = 0;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Send(&word, 1, MPI_INT, 0, 0, other);
        MPI_Comm_disconnect(&other);
        return;
    }
    for (int round = 0; round < 220; round++) {
        if (round == 20)
            kib = own_kib(), descriptors = entries("/proc/self/fd"), of_launcher = entries(launcher);
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        word = 0;
        MPI_Recv(&word, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        CHECK(word == 7);
        MPI_Comm_disconnect(&other);
    }
    /* The last few children may not have said goodbye yet. */
    CHECK(entries("/proc/self/fd") <= descriptors + 4);
    CHECK(own_kib() - kib < 1024);
    for (int naps = 0; children_of(getppid()) > 1 || entries(launcher) > of_launcher; usleep(10000))
        CHECK(++naps < 3000);
}

/* The target waits outside MPI for a file, which the origin makes once its epoch has ended. */
static void passive(int rank)
{
    int *word, value = 7;
    MPI_Win win;
    const char *path = scratch_path();
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &word, &win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Put(&value, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
        MPI_Win_unlock(1, win);
        fclose(fopen(path, "w"));
    } else {
        for (int naps = 0; unlink(path) != 0; usleep(10000))
            CHECK(++naps < 3000);
        CHECK(*word == value);
    }
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    if (strcmp(argv[1], "hello") == 0)
        hello(rank);
    else if (strcmp(argv[1], "idle") == 0)
        idle(rank);
    else if (strcmp(argv[1], "communicators") == 0)
        communicators();
    else if (strcmp(argv[1], "spawn") == 0)
        spawn(argv);
    else
        passive(rank);
    MPI_Finalize();
    return 0;
}
