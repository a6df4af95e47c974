// ranks: 1
/* A soft spawn starts what its hint allows, and each child's MPI_INFO_ENV describes its own program. */
#include "check.h"

static int says(const char *key, const char *expected)
{
    char value[256];
    int found;
    MPI_Info_get_string(MPI_INFO_ENV, key, &(int){sizeof value}, value, &found);
    return found && !strcmp(value, expected);
}

int main(int argc, char **argv)
{
    int level, codes[4];
    MPI_Comm other;
    MPI_Info soft;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    CHECK(says("thread_level", "MPI_THREAD_FUNNELED") && says("command", argv[0]));
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Info_create(&soft);
        MPI_Info_set(soft, "soft", "0:8:2");
        char **args[] = {(char *[]){"2", NULL}, (char *[]){"1", NULL}};
        MPI_Comm_spawn_multiple(2, (char *[]){argv[0], argv[0]}, args, (int[]){3, 1}, (MPI_Info[]){soft, MPI_INFO_NULL},
                                0, MPI_COMM_SELF, &other, codes);
        CHECK(!codes[0] && !codes[1] && class_of(codes[2]) == MPI_ERR_SPAWN && !codes[3]);
    } else {
        CHECK(size_of(MPI_COMM_WORLD) == 3 && says("maxprocs", argv[1]) && says("argv", argv[1]));
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
