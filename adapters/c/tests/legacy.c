/* The GASNet-1 names. */
#include "check.h"
#include <gasnet.h>

static gasnet_handlerentry_t table[2];
static gasnet_seginfo_t segments[16];
static int replies;

static void request(gasnet_token_t token, void *bytes, size_t len, gasnet_handlerarg_t sender) {
    gasnet_node_t source;
    gasnet_AMGetMsgSource(token, &source);
    CHECK(source == (gasnet_node_t)sender && holds(bytes, len, source));
    gasnet_AMReplyShort2(token, table[1].index, -1, len);
}

static void reply(gasnet_token_t token, gasnet_handlerarg_t minus_one, gasnet_handlerarg_t len) {
    CHECK(token && minus_one == -1 && len == 100);
    replies++;
}

int main(int argc, char **argv) {
    char out[100], back[100];
    table[0].index = 201, table[0].fnptr = (gex_AM_Fn_t)request, table[1].fnptr = (gex_AM_Fn_t)reply;
    EQUAL(gasnet_init(&argc, &argv), GASNET_OK);
    EQUAL(gasnet_attach(table, 2, 8 * GASNET_PAGESIZE, 0), GASNET_OK);
    EQUAL(gasnet_getSegmentInfo(segments, COUNT(segments)), GASNET_OK);
    const gasnet_node_t me = gasnet_mynode(), next = (me + 1) % gasnet_nodes();
    char *there = (char *)segments[next].addr;

    fill(out, sizeof out, me);
    gasnet_AMRequestMedium1(next, 201, out, sizeof out, me);
    gasnet_AMRequestLongAsync1(next, 201, out, sizeof out, there, me);
    GASNET_BLOCKUNTIL(replies == 2);

    gasnet_memset(next, there, 7, 20000);
    gasnet_put_nbi(next, there + 1, out, sizeof out);
    while (gasnet_try_syncnbi_puts()) {}
    gasnet_wait_syncnb(gasnet_get_nb_bulk(back, next, there + 1, sizeof back));
    CHECK(holds(back, sizeof back, me));
    EQUAL(gasnet_wait_syncnb_valget(gasnet_get_nb_val(next, there + 19999, 2)), 7);

    const size_t counts[] = {10, 2}, spread = 50, packed = 10;
    const gasnet_memvec_t pieces[] = {{there + 500, 10}, {there + 550, 10}}, whole = {back, 20};
    memset(back, 0, sizeof back);
    gasnet_puts_bulk(next, there + 500, &spread, out, &packed, counts, 1);
    gasnet_wait_syncnb(gasnet_getv_nb_bulk(1, &whole, next, 2, pieces));
    CHECK(holds(back, 20, me));

    EQUAL(gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS), GASNET_OK);
    gasnet_exit(passed(me));
}
