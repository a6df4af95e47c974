/* undisturbed SECONDS: while a rank computes, with or without an idle window, no thread of the library runs. */
#include "check.h"

#include <dirent.h>

/* How often the other threads have left the processor, and this one has done so of its own accord. */
static long switches(void)
{
    long sum = 0, count;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char line[300];
        snprintf(line, sizeof line, "/proc/self/task/%s/status", task->d_name);
        FILE *status = task->d_name[0] == '.' ? NULL : fopen(line, "r");
        while (status && fgets(line, sizeof line, status))
            if (sscanf(line, "voluntary_ctxt_switches: %ld", &count) == 1 ||
                (atoi(task->d_name) != getpid() && sscanf(line, "nonvoluntary_ctxt_switches: %ld", &count) == 1))
                sum += count;
        if (status)
            fclose(status);
    }
    closedir(tasks);
    return sum;
}

static void compute(double seconds)
{
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        continue;
}

/* The progress thread needs a few looks to learn that the program has left. */
static long switches_while_computing(double seconds)
{
    compute(0.3);
    long before = switches();
    compute(seconds);
    long seen = switches() - before;
    /* Neither rank may call the other while that still counts. */
    compute(0.3);
    return seen;
}

int main(int argc, char **argv)
{
    int cell = 0;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    CHECK(switches_while_computing(atof(argv[1])) == 0);
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CHECK(switches_while_computing(atof(argv[1])) == 0);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
