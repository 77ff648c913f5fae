/* What the GASNet-EX tests share: start-up, and each rank's neighbour. */
#include "check.h"
#include <gasnetex.h>

enum { SEGMENT = 4 << 20, REQUEST = GEX_FLAG_AM_REQUEST, REPLY = GEX_FLAG_AM_REPLY };

static gex_Client_t client;
static gex_EP_t endpoint;
static gex_TM_t world;
static gex_Segment_t segment;
static gex_Rank_t me, size, next, previous;
/* This rank's segment, and the next rank's. */
static char *here, *there;

static inline void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(world, 0)); }

static inline char *base_of(gex_Rank_t rank) {
    void *base;
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, rank, &base, NULL, NULL, 0));
    return (char *)base;
}

static inline void join(gex_AM_Entry_t *handlers, size_t count) {
    EQUAL(gex_Client_Init(&client, &endpoint, &world, "TEST", NULL, NULL, 0), GASNET_OK);
    EQUAL(gex_EP_RegisterHandlers(endpoint, handlers, count), GASNET_OK);
    me = gex_TM_QueryRank(world), size = gex_TM_QuerySize(world);
    next = (me + 1) % size, previous = (me + size - 1) % size;
    barrier();
}

static inline void attach(void) {
    EQUAL(gex_Segment_Attach(&segment, world, SEGMENT), GASNET_OK);
    here = (char *)gex_Segment_QueryAddr(segment), there = base_of(next);
}

static inline int finish(void) {
    barrier();
    return passed(me);
}
