/* GASNet-EX on amring: broadcast and reductions. */
#ifndef _GASNET_COLL_H
#define _GASNET_COLL_H

#include "gasnetex.h"

AMRING_BEGIN_C

gex_Event_t gex_Coll_BroadcastNB(gex_TM_t, gex_Rank_t _root, void *_to, const void *_from, size_t, gex_Flags_t);

typedef void (*gex_Coll_ReduceFn_t)(const void *_left, void *_right_and_result, size_t _count, const void *_cdata);

typedef struct {
    const char *_call;
    void *_to;
    const void *_from;
    size_t _size, _count;
    gex_Coll_ReduceFn_t _function;
    void *_cdata;
    gex_DT_t _type;
    gex_OP_t _op;
} amring_gex_reduce_t;

AMRING_FAST gex_Event_t amring_gex_reduce(gex_TM_t, const gex_Rank_t *_root, const amring_gex_reduce_t *);

#define AMRING_GEX_REDUCE(name, root, ...) \
    AMRING_INLINE gex_Event_t name(__VA_ARGS__, void *_to, const void *_from, gex_DT_t _type, size_t _size, \
                                   size_t _count, gex_OP_t _op, gex_Coll_ReduceFn_t _function, void *_cdata, \
                                   gex_Flags_t _flags) { \
        const amring_gex_reduce_t _reduce = {__func__, _to, _from, _size, _count, _function, _cdata, _type, _op}; \
        (void)_flags; \
        return amring_gex_reduce(_tm, root, &_reduce); \
    }
AMRING_GEX_REDUCE(gex_Coll_ReduceToOneNB, &_root, gex_TM_t _tm, gex_Rank_t _root)
AMRING_GEX_REDUCE(gex_Coll_ReduceToAllNB, NULL, gex_TM_t _tm)

AMRING_END_C

#endif
