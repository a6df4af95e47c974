! ranks: 2
! Through mpif.h in the fixed form, the special addresses are recognized and never written.
      program special
      implicit none
      include 'mpif.h'
      integer rank, total(1), ierr, absolute, requests(2), graph
      integer sources, targets, none(1), bytes
      integer, volatile :: sent
      integer(MPI_ADDRESS_KIND) address(1)
      logical weighted
      call MPI_Init(ierr)
      call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
      total = rank + 1
      call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM,
     &    MPI_COMM_WORLD, ierr)
      call check(total(1) == 3, 'MPI_IN_PLACE')

      sent = 40 + rank
      call MPI_Get_address(sent, address(1), ierr)
      call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER,
     &    absolute, ierr)
      call MPI_Type_commit(absolute, ierr)
      call MPI_Irecv(total, 1, MPI_INTEGER, 1 - rank, 7,
     &    MPI_COMM_WORLD, requests(1), ierr)
      call MPI_Isend(MPI_BOTTOM, 1, absolute, 1 - rank, 7,
     &    MPI_COMM_WORLD, requests(2), ierr)
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
      call check(total(1) == 41 - rank, 'MPI_BOTTOM')
      call check(all(requests == MPI_REQUEST_NULL), 'requests end')
      call MPI_Wait(MPI_REQUEST_NULL, MPI_STATUS_IGNORE, ierr)
      call check(all(MPI_STATUSES_IGNORE == 0), 'MPI_STATUSES_IGNORE')
      call check(all(MPI_STATUS_IGNORE == 0), 'MPI_STATUS_IGNORE')

      call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 0, none,
     &    MPI_UNWEIGHTED, 0, none, MPI_UNWEIGHTED, MPI_INFO_NULL,
     &    .false., graph, ierr)
      call MPI_Dist_graph_neighbors_count(graph, sources, targets,
     &    weighted, ierr)
      call check(.not. weighted, 'MPI_UNWEIGHTED')

      call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0, ierr)
      call MPI_Bsend(rank, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierr)
      call MPI_Recv(total, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF,
     &    MPI_STATUS_IGNORE, ierr)
      call MPI_Buffer_detach(total, bytes, ierr)
      call check(total(1) == rank, 'MPI_BUFFER_AUTOMATIC')
      call MPI_Finalize(ierr)
      contains
      include 'check.inc'
      end
