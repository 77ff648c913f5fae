/* The C examples of the manual at d78e4d3, as they were released, with the declarations that they assume. */
#include <amring.h>
#include <gasnet_mk.h>
#include <gasnetex.h>

void gpu_memory(gex_Client_t client, gex_TM_t world, gex_Rank_t peer) {
    gex_MK_t kind;
    gex_Segment_t segment;
    gex_EP_t gpu;
    void *remote;
    gex_MK_Create_args_t device = {0, GEX_MK_CLASS_CUDA_UVA, {{0}}};
    gex_MK_Create(&kind, client, &device, 0);          /* GASNET_ERR_RESOURCE without that GPU */
    gex_Segment_Create(&segment, client, NULL, 1 << 30, kind, 0);
    gex_EP_Create(&gpu, client, GEX_EP_CAPABILITY_RMA, 0);
    gex_EP_BindSegment(gpu, segment, 0);
    gex_EP_PublishBoundSegment(world, &gpu, 1, 0);     /* collective */

    gex_TM_t pair = gex_TM_Pair(gpu, 1);
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(pair, peer, &remote, NULL, NULL, 0));
    gex_RMA_PutBlocking(pair, peer, remote, gex_Segment_QueryAddr(segment), 4096, 0);
}

void variables_and_tracing(void (*solve)(void)) {
    amring_pvar_t steps;
    amring_state_t solving;
    amring_entered_t entered;
    amring_pvar_register("steps", "Solver steps", AMRING_PVAR_COUNTER, AMRING_TYPE_UNSIGNED_LONG_LONG, 0, &steps);
    amring_trace_describe("solving", AMRING_COLOUR_ANY, &solving);

    amring_trace_enter(&entered);
    solve();
    amring_trace_leave(entered, solving);                        /* shown by `amring trace` */
    amring_pvar_add(steps, (amring_value_t){.as_unsigned = 1});  /* shown by `amring pvars` */
}
