// The C++ bindings, in C++98, so that Open MPI's headers build it too. It needs four ranks.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(rule) ((rule) ? (void)0 : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #rule), std::exit(1)))

static int rank, calls;

// A compiler cannot know the class behind this, and so calls through its table of virtual functions.
template <class Class> static Class &hidden(Class &object)
{
    Class *volatile pointer = &object;
    return *pointer;
}

static void messages(const MPI::Comm &comm)
{
    int sent[6] = {rank, 1, 2, 3, 4, 5}, got[6], left = (rank + 3) % 4, right = (rank + 1) % 4;
    MPI::Datatype odd = hidden(MPI::INT).Create_vector(3, 1, 2), part;
    hidden(odd).Commit();
    MPI::Request requests[2] = {comm.Irecv(got, 6, MPI::INT, MPI::ANY_SOURCE, 3), comm.Isend(sent, 1, odd, right, 3)};
    MPI::Status statuses[2];
    MPI::Request::Waitall(2, requests, statuses);
    CHECK(hidden(statuses[0]).Get_source() == left && hidden(statuses[0]).Get_count(MPI::INT) == 3);
    CHECK(got[0] == left && got[2] == 4 && requests[1] == MPI::REQUEST_NULL && !comm.Iprobe(left, 3));
    MPI::Aint none;
    hidden(odd).Get_contents(3, 0, 1, got, &none, &part);
    hidden(odd).Free();
    CHECK(part == MPI::INT && got[2] == 2 && odd == MPI::DATATYPE_NULL);

    MPI::Prequest again = comm.Send_init(&rank, 1, MPI::INT, right, 4);
    MPI::Prequest::Startall(1, &again);
    comm.Recv(got, 1, MPI::INT, left, 4);
    hidden(again).Wait();
    hidden(again).Free();
    CHECK(got[0] == left);

    int ones[4] = {1, 1, 1, 1}, places[4] = {0, 4, 8, 12};
    MPI::Datatype types[4] = {MPI::INT, MPI::INT, MPI::INT, MPI::INT};
    comm.Alltoallw(sent, ones, places, types, got, ones, places, types);
    CHECK(got[3] == (rank == 0 ? 3 : rank));
}

static void join_digits(const void *in, void *inout, int count, const MPI::Datatype &type)
{
    CHECK(count == 1 && type == MPI::INT);
    int shift = 10;
    while (shift <= *static_cast<int *>(inout))
        shift *= 10;
    *static_cast<int *>(inout) += *static_cast<const int *>(in) * shift;
}

static void topologies(const MPI::Intracomm &world)
{
    int dims[2] = {0, 0}, coordinates[2], source, target, value = rank + 1;
    bool periods[2] = {true, false}, kept[2] = {false, true};
    MPI::Compute_dims(4, 2, dims);
    MPI::Cartcomm grid = world.Create_cart(2, dims, periods, false);
    hidden(grid).Get_topo(2, dims, periods, coordinates);
    hidden(grid).Shift(0, 1, source, target);
    CHECK(periods[0] && !periods[1] && coordinates[1] == rank % 2 && target == (rank + 2) % 4);
    CHECK(hidden(grid).Sub(kept).Get_size() == 2);
    MPI::Comm &clone = hidden<MPI::Comm>(grid).Clone();
    CHECK(dynamic_cast<MPI::Cartcomm *>(&clone) && clone.Get_topology() == MPI::CART);
    clone.Free();
    CHECK(clone == MPI::COMM_NULL);
    delete &clone;

    MPI::Intercomm bridge = world.Split(rank % 2, 0).Create_intercomm(0, world, 1 - rank % 2, 9);
    CHECK(hidden(bridge).Get_remote_size() == 2 && hidden(bridge).Merge(rank % 2).Get_rank() == rank / 2 + rank % 2 * 2);

    MPI::Op op;
    hidden(op).Init(join_digits, false);
    world.Allreduce(MPI::IN_PLACE, &value, 1, MPI::INT, op);
    CHECK(value == 1234 && !hidden(op).Is_commutative());
    op.Free();
}

static int on_delete(MPI::Comm &comm, int, void *value, void *state)
{
    CHECK(comm.Get_size() == 4 && value == &rank && state == &calls);
    return calls++, MPI::SUCCESS;
}

static void on_error(MPI::Comm &comm, int *code, ...)
{
    CHECK(comm.Get_rank() == rank && MPI::Get_error_class(*code) == MPI::ERR_TAG);
    calls++;
}

static int on_query(void *, MPI::Status &status) { return status.Set_tag(77), MPI::SUCCESS; }
static int on_free(void *state) { return ++*static_cast<int *>(state), MPI::SUCCESS; }
static int on_cancel(void *, bool) { return MPI::SUCCESS; }

static void callbacks(MPI::Intracomm &world)
{
    void *value;
    int key = MPI::Comm::Create_keyval(MPI::Comm::DUP_FN, on_delete, &calls);
    world.Set_attr(key, &rank);
    MPI::Intracomm copy = world.Dup();
    CHECK(hidden(copy).Get_attr(key, &value) && value == &rank);
    copy.Set_errhandler(MPI::Comm::Create_errhandler(on_error));
    copy.Send(&rank, 1, MPI::INT, 0, -9);
    copy.Free();
    world.Delete_attr(key);
    MPI::Status status;
    MPI::Grequest request = MPI::Grequest::Start(on_query, on_free, on_cancel, &calls);
    hidden(request).Complete();
    hidden(request).Wait(status);
    CHECK(calls == 4 && status.Get_tag() == 77);
}

#define THROWS(call, wanted)                                                                                           \
    try {                                                                                                              \
        call;                                                                                                          \
        CHECK(!"it throws");                                                                                           \
    } catch (MPI::Exception error) {                                                                                   \
        CHECK(error.Get_error_class() == wanted && std::strlen(error.Get_error_string()) > 0);                         \
    }

static void windows_files_and_exceptions(MPI::Intracomm &world)
{
    int cell = -1, ranks[4];
    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    THROWS(world.Send(&rank, 1, MPI::INT, 7, 0), MPI::ERR_RANK)
    MPI::Win window = MPI::Win::Create(&cell, sizeof cell, sizeof cell, MPI::INFO_NULL, world);
    hidden(window).Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    hidden(window).Fence(0);
    hidden(window).Put(&rank, 1, MPI::INT, 3 - rank, 0, 1, MPI::INT);
    THROWS(hidden(window).Put(&rank, 1, MPI::INT, 7, 0, 1, MPI::INT), MPI::ERR_RANK)
    hidden(window).Fence(0);
    hidden(window).Free();
    CHECK(cell == 3 - rank);

    MPI::Info info = MPI::Info::Create();
    hidden(info).Set("access_style", "write_once");
    CHECK(hidden(info).Get_valuelen("access_style", cell) && cell == 10 && hidden(info).Get_nkeys() == 1);
    MPI::FILE_NULL.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    THROWS(MPI::File::Open(world, "absent", MPI::MODE_RDONLY, info), MPI::ERR_NO_SUCH_FILE)
    MPI::File file = MPI::File::Open(world, "ranks", MPI::MODE_CREATE | MPI::MODE_RDWR | MPI::MODE_DELETE_ON_CLOSE, info);
    file.Write_ordered(&rank, 1, MPI::INT);
    file.Sync(), world.Barrier(), file.Sync();
#ifdef RAILMPI_VERSION
    file.Seek(-16, MPI::SEEK_END);
    CHECK(std::fseek(stdin, 0, SEEK_END) <= 0 && SEEK_END == 2);
#endif
    file.Read(ranks, 4, MPI::INT);
    CHECK(file.Get_size() == 16 && ranks[3] == 3);
    file.Close();
}

int main(int argc, char **argv)
{
    CHECK(!MPI::Is_initialized() && MPI::Init_thread(argc, argv, MPI::THREAD_FUNNELED) == MPI::THREAD_FUNNELED);
    MPI::Intracomm &world = hidden(MPI::COMM_WORLD);
    rank = world.Get_rank();
    CHECK(world.Get_group().Incl(1, &rank).Get_size() == 1 && MPI_Comm(world) == MPI_COMM_WORLD);
    messages(world);
    topologies(world);
    callbacks(world);
    windows_files_and_exceptions(world);
    MPI::Finalize();
}
