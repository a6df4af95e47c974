// ranks: 1 2
// A tool hears of communicators, files and errors through callbacks that are safe enough, learns how many events it has
// missed, and reads the lengths of the queues and the bytes on the rails.
#include "check.h"

struct heard {
    long long elements[2];
    int events, dropped, freed;
};

static void on_event(MPI_T_event_instance event, MPI_T_event_registration handle, MPI_T_cb_safety safety, void *state)
{
    struct heard *heard = state;
    long long second;
    int source;
    MPI_Count then, now;
    OK(MPI_T_event_copy(event, heard->elements));
    OK(MPI_T_event_read(event, 1, &second));
    CHECK(second == heard->elements[1] && MPI_T_event_read(event, 2, &second) == MPI_T_ERR_INVALID_INDEX);
    OK(MPI_T_event_get_source(event, &source));
    OK(MPI_T_event_get_timestamp(event, &then));
    OK(MPI_T_source_get_timestamp(source, &now));
    CHECK(then <= now && safety == MPI_T_CB_REQUIRE_THREAD_SAFE);
    heard->events++;
}

static void on_dropped(MPI_Count count, MPI_T_event_registration handle, int source, MPI_T_cb_safety safety, void *state)
{
    ((struct heard *)state)->dropped += count;
}

static void on_freed(MPI_T_event_registration handle, MPI_T_cb_safety safety, void *state)
{
    ((struct heard *)state)->freed++;
}

static MPI_T_event_registration listen_to(const char *name, MPI_T_cb_safety safety, struct heard *heard)
{
    int index, elements = 2;
    MPI_Datatype types[2];
    MPI_Aint offsets[2];
    MPI_T_event_registration handle;
    OK(MPI_T_event_get_index(name, &index));
    OK(MPI_T_event_get_info(index, NULL, NULL, NULL, types, offsets, &elements, NULL, NULL, NULL, NULL, NULL));
    CHECK(elements == 2 && types[1] == MPI_LONG_LONG && offsets[1] == sizeof(long long));
    OK(MPI_T_event_get_info(index, NULL, NULL, NULL, NULL, NULL, &elements, NULL, NULL, NULL, NULL, NULL));
    OK(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &handle));
    OK(MPI_T_event_register_callback(handle, safety, MPI_INFO_NULL, heard, on_event));
    OK(MPI_T_event_set_dropped_handler(handle, on_dropped));
    return handle;
}

static void events(void)
{
    struct heard made = {0}, written = {0}, failed = {0};
    MPI_Comm comms[3];
    MPI_File file;
    MPI_T_event_registration handle = listen_to("mpi_comm_created", MPI_T_CB_REQUIRE_NONE, &made);
    MPI_Comm_dup(MPI_COMM_SELF, &comms[0]);
    CHECK(made.events == 0);
    OK(MPI_T_event_register_callback(handle, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, &made, on_event));
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    CHECK(made.events == 1 && made.dropped == 1);
    CHECK(made.elements[0] == MPI_Comm_toint(comms[1]) && made.elements[1] == size_of(MPI_COMM_WORLD));
    OK(MPI_T_event_handle_free(handle, &made, on_freed));
    MPI_Comm_dup(MPI_COMM_SELF, &comms[2]);
    CHECK(made.events == 1 && made.freed == 1);
    CHECK(MPI_T_event_handle_free(handle, NULL, NULL) == MPI_T_ERR_INVALID_HANDLE);

    handle = listen_to("mpi_file_written", MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE, &written);
    MPI_T_event_registration other = listen_to("mpi_error_raised", MPI_T_CB_REQUIRE_THREAD_SAFE, &failed);
    int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(MPI_COMM_WORLD, scratch_path(), mode, MPI_INFO_NULL, &file));
    OK(MPI_File_write(file, &mode, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(written.events == 1 && written.elements[0] == MPI_File_toint(file) && written.elements[1] == sizeof mode);
    int code = MPI_File_read(file, &mode, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(code != MPI_SUCCESS && failed.events == 1 && failed.elements[1] == code);
    OK(MPI_File_close(&file));
    OK(MPI_T_event_handle_free(handle, NULL, NULL));
    OK(MPI_T_event_handle_free(other, NULL, NULL));
}

/* The sum of a performance variable's elements. */
static unsigned long long reading(const char *name, int class)
{
    int index, count;
    unsigned long long values[64], sum = 0;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    OK(MPI_T_pvar_session_create(&session));
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK(count <= LEN(values));
    OK(MPI_T_pvar_read(session, handle, values));
    while (count--)
        sum += values[count];
    OK(MPI_T_pvar_session_free(&session));
    return sum;
}

static void variables(int partner)
{
    enum { LONG = 100000 };
    int *out = new_ints(LONG), *in = new_ints(LONG);
    MPI_Request requests[4];
    for (int i = 0; i < 3; i++)
        MPI_Irecv(&in[i], 1, MPI_INT, partner, 1, MPI_COMM_WORLD, &requests[i]);
    CHECK(reading("pml_posted_receives", MPI_T_PVAR_CLASS_LEVEL) == 3);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Isend(out, LONG, MPI_INT, partner, 2, MPI_COMM_WORLD, &requests[3]);
    for (int i = 0; i < 3; i++)
        MPI_Send(out, 1, MPI_INT, partner, 1, MPI_COMM_WORLD);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(reading("pml_posted_receives", MPI_T_PVAR_CLASS_LEVEL) == 0);
    CHECK(reading("pml_unexpected_messages", MPI_T_PVAR_CLASS_LEVEL) == 1);
    MPI_Recv(in, LONG, MPI_INT, partner, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[3], MPI_STATUS_IGNORE);
    unsigned long long bytes = reading("pml_bytes_by_rail", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(bytes >= size_of(MPI_COMM_WORLD) * LONG * sizeof(int));
}

int main(int argc, char **argv)
{
    int provided;
    OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    variables(size_of(MPI_COMM_WORLD) - 1 - rank_in(MPI_COMM_WORLD));
    events();
    MPI_Finalize();
    OK(MPI_T_finalize());
    return 0;
}
