/* Put and get in each form, local completion, events and access regions. */
#include "job.h"

enum { MANY = 20000 };
static char source[SEGMENT], sink[SEGMENT];

/* Each way leaves the source free to be overwritten before the put is waited for, where it can. */
static void put(int way, size_t len) {
    gex_Event_t local = GEX_EVENT_NO_OP, root = GEX_EVENT_INVALID;
    switch (way) {
    case 0: EQUAL(gex_RMA_PutBlocking(world, next, there + 3, source, len, 0), 0); break;
    case 1: root = gex_RMA_PutNB(world, next, there + 3, source, len, GEX_EVENT_NOW, 0); break;
    case 2: gex_Event_Wait(gex_RMA_PutNB(world, next, there + 3, source, len, GEX_EVENT_DEFER, 0)); break;
    case 3:
        root = gex_RMA_PutNB(world, next, there + 3, source, len, &local, 0);
        CHECK(gex_Event_QueryLeaf(root, GEX_EC_LC) == local);
        gex_Event_Wait(local);
        break;
    case 4: EQUAL(gex_RMA_PutNBI(world, next, there + 3, source, len, GEX_EVENT_NOW, 0), 0); break;
    case 5:
        while (gex_RMA_PutNBI(world, next, there + 3, source, len, GEX_EVENT_GROUP, GEX_FLAG_IMMEDIATE))
            gasnet_AMPoll();
        gex_NBI_Wait(GEX_EC_LC, 0);
        break;
    default:
        gex_NBI_BeginAccessRegion(0);
        gex_RMA_PutNBI(world, next, there + 3, source, len, GEX_EVENT_GROUP, 0);
        root = gex_NBI_EndAccessRegion(0);
        EQUAL(gex_NBI_Test(GEX_EC_ALL, 0), GASNET_OK);
        gex_Event_Wait(gex_Event_QueryLeaf(root, GEX_EC_LC));
    }
    memset(source, 0, len);
    while (gex_Event_Test(root)) gasnet_AMPoll();
    gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void get(int way, size_t len) {
    if (way == 0) gex_RMA_GetBlocking(world, sink, next, there + 3, len, 0);
    if (way == 1) gex_Event_Wait(gex_RMA_GetNB(world, sink, next, there + 3, len, 0));
    if (way == 2) gex_RMA_GetNBI(world, sink, next, there + 3, len, 0), gex_NBI_Wait(GEX_EC_GET, 0);
}

static void values(void) {
    gex_RMA_PutBlockingVal(world, next, there, UINT64_C(0x8877665544332211), 8, 0);
    gex_Event_Wait(gex_RMA_PutNBVal(world, next, there + 1, 0xffaa, 1, 0));
    gex_RMA_PutNBIVal(world, next, there + 2, 0xccbb, 2, 0);
    gex_NBI_Wait(GEX_EC_PUT, 0);
    EQUAL(gex_RMA_GetBlockingVal(world, next, there, 5, 0), 0x55ccbbaa11);
}

/* More events than the library has counters, with leaves after their roots. */
static void many_events(void) {
    static gex_Event_t events[2 * MANY];
    fill(source, MANY, me);
    for (int i = 0; i < MANY; i++)
        events[i] = gex_RMA_PutNB(world, next, there + i, source + i, 1, &events[MANY + i], 0);
    gex_Event_WaitSome(events, COUNT(events), 0);
    gex_Event_WaitAll(events, COUNT(events), 0);
    for (size_t i = 0; i < COUNT(events); i++) CHECK(events[i] == GEX_EVENT_INVALID);
    EQUAL(gex_Event_TestSome(events, COUNT(events), 0), GASNET_OK);
    barrier();
    CHECK(holds(here, MANY, previous));
}

int main(void) {
    join(NULL, 0);
    attach();
    for (size_t len = SEGMENT / 2 + 5, round = 0; len > 0; len /= 19) {
        for (int way = 0; way < 7; way++, round++) {
            fill(source, len, me + round);
            put(way, len);
            get(way % 3, len);
            barrier();
            CHECK(holds(sink, len, me + round) && holds(here + 3, len, previous + round));
            barrier();
        }
    }
    EQUAL(gex_RMA_PutBlocking(world, next, NULL, NULL, 0, 0), 0);
    values();
    many_events();
    return finish();
}
