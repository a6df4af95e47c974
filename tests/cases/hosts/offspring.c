// offspring [HOST]: spawns itself, on HOST if one is named, and the child looks up a name that the parent has published.
// offspring appnum: prints MPI_APPNUM.
// offspring neighbours: prints how many ranks share each one's host.
// offspring late FILE: rank 0 makes the file before it finalizes, late, and the others must find it afterwards.
#include "check.h"

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME], text[MPI_MAX_LIBRARY_VERSION_STRING + MPI_MAX_ERROR_STRING];
    int *appnum, length, found;
    MPI_Comm other;
    MPI_Info info;
    MPI_Init(&argc, &argv);
    MPI_Get_library_version(text, &length);
    CHECK(strstr(text, "railmpi"));
    MPI_Comm_get_parent(&other);
    if (argc > 1 && !strcmp(argv[1], "appnum")) {
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
        printf("%d\n", found ? *appnum : -1);
        return MPI_Finalize();
    }
    if (argc > 1 && !strcmp(argv[1], "neighbours")) {
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &other);
        printf("%d:%d\n", rank_in(MPI_COMM_WORLD), size_of(other));
        return MPI_Finalize();
    }
    if (argc > 2 && !strcmp(argv[1], "late")) {
        if (rank_in(MPI_COMM_WORLD) == 0) {
            sleep(1);
            fclose(fopen(argv[2], "w"));
        }
        MPI_Finalize();
        puts(access(argv[2], F_OK) ? "early" : "waited");
        return 0;
    }
    if (other != MPI_COMM_NULL) {
        gethostname(text, sizeof text);
        MPI_Lookup_name("nursery", MPI_INFO_NULL, port);
        printf("child on %s found %s\n", text, port);
    } else {
        MPI_Publish_name("nursery", MPI_INFO_NULL, "the port");
        MPI_Info_create(&info);
        if (argc > 1)
            MPI_Info_set(info, "host", argv[1]);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        int code = MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, info, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        if (code != MPI_SUCCESS) {
            MPI_Error_string(code, text, &length);
            printf("the spawn has failed: %s\n", text);
            return MPI_Finalize();
        }
    }
    MPI_Barrier(other);
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
