/* amring and MPI in one process. The argument is the order of the steps, as letters:
 *   M, m  MPI_Init and MPI_Finalize
 *   A     gex_Client_Init, through the launcher
 *   G     the same through MPI_Allgather, as two jobs: one of the even ranks, and one of the odd
 *   a, x  amring_finalize, and gasnet_exit; with neither, the rank returns from main
 *   f     rank 1 fails
 * After each step, whichever libraries are running talk to all their ranks. */
#include "job.h"
#include <amring.h>
#include <gasnet_coll.h>
#include <mpi.h>

static int allgather(const void *own, void *all, size_t bytes, void *communicator) {
    return MPI_Allgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, *(MPI_Comm *)communicator);
}

static void use_mpi(void) {
    int ranks, one = 1, sum = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EQUAL(sum, 4);
    EQUAL(ranks, 4);
}

static void use_amring(gex_Rank_t expected) {
    EQUAL(size, expected);
    for (gex_Rank_t rank = 0; rank < size; rank++) gex_RMA_PutBlockingVal(world, rank, base_of(rank) + me, me + 1, 1, 0);
    barrier();
    for (gex_Rank_t rank = 0; rank < size; rank++) EQUAL(here[rank], rank + 1);
    barrier();
}

int main(int argc, char **argv) {
    int has_mpi = 0, rank = 0;
    gex_Rank_t amring_ranks = 0;
    for (const char *step = argv[argc - 1]; *step; step++) {
        MPI_Comm half;
        switch (*step) {
        case 'M':
            EQUAL(MPI_Init(NULL, NULL), MPI_SUCCESS);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            has_mpi = 1;
            break;
        case 'm':
            EQUAL(MPI_Finalize(), MPI_SUCCESS);
            has_mpi = 0;
            break;
        case 'G':
            MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
            EQUAL(amring_set_allgather(rank / 2, 2, allgather, &half), AMRING_OK);
            /* fall through */
        case 'A':
            join(NULL, 0);
            attach();
            amring_ranks = *step == 'G' ? 2 : 4;
            break;
        case 'a':
            EQUAL(amring_finalize(), AMRING_OK);
            amring_ranks = 0;
            break;
        case 'w': /* Rank 0 outlasts the others, whose MPI has finalized the launcher's channel. */
            if (rank == 0) gasnett_nsleep(1000000000u);
            continue;
        case 'f':
            if (rank == 1) exit(3);
            break;
        case 'x':
            passed(rank);
            gasnet_exit(0);
        }
        if (has_mpi) use_mpi();
        if (amring_ranks) use_amring(amring_ranks);
    }
    return passed(rank);
}
