/* Ways to end a job, and misuse. The argument picks one, and `run` knows what each must print. */
#include "job.h"
#include <gasnet_ratomic.h>
#include <sys/wait.h>

enum { ACT = 128, IGNORE, ECHO, ECHOED, UNREGISTERED = 222 };
static const char *way;
static char bytes[2 << 20];
static int echoes;

static int is(const char *name) { return !strcmp(way, name); }

static void act(gex_Token_t token) {
    if (is("exit-in-handler")) gasnet_exit(9);
    if (is("request-in-handler")) gex_AM_RequestShort0(world, 0, IGNORE, 0);
    if (is("put-in-handler")) gex_RMA_PutBlocking(world, next, there, bytes, 8, 0);
    gex_AM_ReplyShort0(token, IGNORE, 0);
    gex_AM_ReplyShort0(token, IGNORE, 0);
}

static void ignore(gex_Token_t token) { (void)token; }

static void echo(gex_Token_t token) {
    gex_AM_CommitReplyMedium0(gex_AM_PrepareReplyMedium(token, NULL, 8, 8, NULL, 0, 0), ECHOED, 8);
}

static void echoed(gex_Token_t token, void *payload, size_t len) { (void)token, (void)payload, echoes += len == 8; }

/* As an exit hook it runs when the thread's own variables have been destroyed. */
static void call_self(void) {
    const int before = echoes;
    gex_AM_RequestShort0(world, me, ECHO, 0);
    GASNET_BLOCKUNTIL(echoes > before);
}

static void quit(int signal) {
    printf("rank %u heard signal %d\n", me, signal);
    gasnet_exit(0);
}

static void use_segment(void) { printf("the segment holds %d\n", here[SEGMENT - 1]); }

/* What rank 1 does, while the others wait. */
static void misbehave(void) {
    gex_AD_t domain;
    if (is("exit-alone")) gasnet_exit(7);
    if (is("exit-in-handler") || is("request-in-handler") || is("second-reply")) gex_AM_RequestShort0(world, me, ACT, 0);
    if (is("unregistered")) gex_AM_RequestShort0(world, 0, UNREGISTERED, 0);
    if (is("wrong-arguments")) gex_AM_RequestShort1(world, me, IGNORE, 0, 5);
    if (is("no-such-rank")) gex_AM_RequestShort0(world, size, IGNORE, 0);
    if (is("oversized")) gex_AM_RequestMedium0(world, 0, IGNORE, bytes, gex_AM_LUBRequestMedium() + 1, GEX_EVENT_NOW, 0);
    if (is("long-outside")) gex_AM_RequestLong0(world, next, IGNORE, bytes, 2, there + SEGMENT - 1, GEX_EVENT_NOW, 0);
    if (is("put-outside")) gex_RMA_PutNBI(world, next, there + SEGMENT - 1, bytes, 2, GEX_EVENT_DEFER, 0);
    if (is("get-below")) gex_RMA_GetBlocking(world, bytes, next, there - 1, 2, 0);
    if (is("unpublished")) gex_RMA_PutBlocking(gex_TM_Pair(endpoint, 1), next, there, bytes, 2, 0);
    if (is("message-to-further")) gex_AM_RequestShort0(gex_TM_Pair(endpoint, 1), next, IGNORE, 0);
    if (is("put-in-handler")) {
        gex_RMA_PutBlocking(world, next, there, bytes, 8, 0);
        gex_AM_RequestShort0(world, me, ACT, 0);
    }
    if (is("destroyed")) {
        gex_Segment_t created;
        char *base = bind_new(further(), &created, NULL, 8, GEX_MK_HOST);
        gex_Segment_Destroy(created, 0);
        gex_RMA_GetBlocking(gex_TM_Pair(endpoint, 1), bytes, me, base, 2, 0);
    }
    if (is("wait-without-notify")) gasnet_barrier_wait(0, 0);
    if (is("misaligned")) {
        gex_AD_Create(&domain, world, GEX_DT_U64, GEX_OP_INC, 0);
        gex_AD_OpNBI_U64(domain, NULL, next, there + 4, GEX_OP_INC, 0, 0, 0);
    }
    if (is("second-wait")) {
        gex_NBI_BeginAccessRegion(0);
        const gex_Event_t event = gex_NBI_EndAccessRegion(0);
        gex_Event_Wait(event), gex_Event_Wait(event);
    }
    GASNET_BLOCKUNTIL(0);
}

int main(int argc, char **argv) {
    gex_AM_Entry_t handlers[] = {
        {ACT, (gex_AM_Fn_t)act, REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
        {IGNORE, (gex_AM_Fn_t)ignore, GEX_FLAG_AM_REQREP | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
        {ECHO, (gex_AM_Fn_t)echo, REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
        {ECHOED, (gex_AM_Fn_t)echoed, REPLY | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL},
    };
    way = argv[argc - 1];
    if (is("straggler")) atexit(use_segment);
    if (is("exit-alone")) signal(SIGQUIT, quit);
    join(handlers, COUNT(handlers));
    attach();
    if (is("straggler")) {
        const pid_t child = fork();
        if (!child) {
            CHECK(freopen("/dev/null", "w", stdout));
            exit(0);
        }
        waitpid(child, NULL, 0);
        barrier();
        call_self(), atexit(call_self);
        gasnett_nsleep(me * 100000000u);
        return passed(me);
    }
    passed(me);
    barrier();
    if (me == 1) misbehave();
    barrier();
    abort();
}
