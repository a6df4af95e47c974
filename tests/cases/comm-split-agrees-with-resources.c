// ranks: 3
/* A guided split gives a communicator for just the resources that hold the rank, and an unguided one names its own. */
#define _GNU_SOURCE
#include "check.h"
#include <sched.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), cpus[3], keys, found, same = 0;
    char key[MPI_MAX_INFO_KEY], value[64];
    cpu_set_t allowed, one;
    MPI_Info resources, info;
    MPI_Comm comm;
    sched_getaffinity(0, sizeof allowed, &allowed);
    int cpu = rank == 0 ? 0 : CPU_SETSIZE - 1;
    while (!CPU_ISSET(cpu, &allowed))
        cpu += rank == 0 ? 1 : -1;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    MPI_Allgather(&cpu, 1, MPI_INT, cpus, 1, MPI_INT, MPI_COMM_WORLD);
    for (int other = 0; other < 3; other++)
        same += cpus[other] == cpu;

    MPI_Get_hw_resource_info(&resources);
    MPI_Info_get_nkeys(resources, &keys);
    CHECK(keys == 8);
    MPI_Info_create(&info);
    for (int k = 0; k < keys; k++) {
        MPI_Info_get_nthkey(resources, k, key);
        MPI_Info_get_string(resources, key, &(int){sizeof value}, value, &found);
        MPI_Info_set(info, "mpi_hw_resource_type", key);
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm);
        CHECK((comm != MPI_COMM_NULL) == !strcmp(value, "true"));
        CHECK(strcmp(key, "hwloc://PU") || size_of(comm) == same);
    }
    MPI_Info_delete(info, "mpi_hw_resource_type");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info, &comm);
    MPI_Info_get_string(info, "mpi_hw_resource_type", &(int){sizeof value}, value, &found);
    CHECK(same == 3 ? comm == MPI_COMM_NULL : found && size_of(comm) >= same && size_of(comm) < 3);
    MPI_Comm_split_type(MPI_COMM_WORLD, rank ? MPI_COMM_TYPE_HW_UNGUIDED : MPI_UNDEFINED, 0, MPI_INFO_NULL, &comm);
    CHECK(rank ? size_of(comm) == 2 : comm == MPI_COMM_NULL);
    return MPI_Finalize();
}
