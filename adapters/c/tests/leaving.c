/* Ranks that finish at different times. The argument picks the way, and `run` knows what each must print. */
#include "job.h"
#include <amring.h>
#include <sys/time.h>

enum { COUNT_IT = 128, COUNTED, QUIT, MESSAGES = 2000 };
static const char *way;
static int requests, replies;

static int is(const char *name) { return !strcmp(way, name); }

static void count(gex_Token_t token) { requests++, gex_AM_ReplyShort0(token, COUNTED, 0); }

static void counted(gex_Token_t token) { (void)token, replies++; }

static void quit(gex_Token_t token) { (void)token, exit(passed(me)); }

/* It is registered before the library's own hook, and so runs after it. */
static void report(void) { printf("rank %u had %d requests and %d replies\n", me, requests, replies); }

/* For far longer than GASNET_EXITTIMEOUT. */
static void work(void) { gasnett_nsleep(700000000); }

static void checkpoint(int signal) {
    gasnett_nsleep(me * 400000000u);
    printf("rank %u saved its work after signal %d\n", me, signal);
    exit(0);
}

int main(int argc, char **argv) {
    gex_AM_Entry_t handlers[] = {
        {COUNT_IT, (gex_AM_Fn_t)count, REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
        {COUNTED, (gex_AM_Fn_t)counted, REPLY | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
        {QUIT, (gex_AM_Fn_t)quit, REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
    };
    way = argv[argc - 1];
    if (is("early") || is("exit-in-handler")) atexit(report);
    if (is("timer")) signal(SIGALRM, SIG_IGN), setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    if (is("checkpoint")) signal(SIGTERM, checkpoint);
    join(handlers, COUNT(handlers));
    if (is("early")) {
        /* Rank 1 sends and returns at once, and rank 0 sends to it long afterwards. */
        if (me == 0) work();
        for (int i = 0; i < MESSAGES; i++) gex_AM_RequestShort0(world, next, COUNT_IT, 0);
    }
    if ((is("exit-in-handler") || is("needed")) && me == 1) {
        gex_AM_RequestShort0(world, me, QUIT, 0);
        GASNET_BLOCKUNTIL(0);
    }
    if (is("exit-in-handler") && me == 0) {
        work();
        for (int i = 0; i < MESSAGES; i++) gex_AM_RequestShort0(world, 2, COUNT_IT, 0);
    }
    if (is("needed")) barrier();
    if (is("checkpoint")) {
        /* The signal finds rank 0 computing, and the others in a barrier that it never joins. */
        if (me == 0) work(), kill(getppid(), SIGTERM), pause();
        barrier();
    }
    if (is("cut-short") && me == 1) gasnet_exit(0);
    if (is("cut-short") && me == 2) pause();
    if (is("abandoned") && me != 1) barrier();
    if (is("finalize")) {
        EQUAL(amring_finalize(), AMRING_OK);
        EQUAL(amring_finalize(), AMRING_ERR_NOT_INIT);
    }
    if (is("largest-segment")) {
        const uintptr_t len = gasnet_getMaxGlobalSegmentSize();
        CHECK(len >= 64 << 20);
        EQUAL(gex_Segment_Attach(&segment, world, len), GASNET_OK);
        for (gex_Rank_t rank = 0; rank < size; rank++) gex_RMA_PutBlocking(world, rank, base_of(rank) + len - 1, &me, 1, 0);
        CHECK(malloc(64 << 20));
    }
    if (is("tool")) {
        EQUAL(system("./leaving alone"), 0);
        barrier();
    }
    if (is("alone")) return size != 1;
    return passed(me);
}
