/* GASNet-EX on amring: remote atomics. Every one acquires and releases, whatever its flags. */
#ifndef _GASNET_RATOMIC_H
#define _GASNET_RATOMIC_H

#include "gasnetex.h"

AMRING_BEGIN_C

typedef struct amring_gex_ad {
    void *_cdata;
    gex_TM_t _tm;
    gex_DT_t _type;
    gex_OP_t _ops;
    gex_Flags_t _flags;
} *gex_AD_t;
#define GEX_AD_INVALID ((gex_AD_t)(uintptr_t)0)

void gex_AD_Create(gex_AD_t *, gex_TM_t, gex_DT_t, gex_OP_t _ops, gex_Flags_t);
void gex_AD_Destroy(gex_AD_t);

AMRING_INLINE gex_TM_t gex_AD_QueryTM(gex_AD_t _ad) { return _ad->_tm; }
AMRING_INLINE gex_DT_t gex_AD_QueryDT(gex_AD_t _ad) { return _ad->_type; }
AMRING_INLINE gex_OP_t gex_AD_QueryOps(gex_AD_t _ad) { return _ad->_ops; }
AMRING_INLINE gex_Flags_t gex_AD_QueryFlags(gex_AD_t _ad) { return _ad->_flags; }
AMRING_GEX_CDATA(AD, _handle)

#define AMRING_GEX_ATOMIC(name, type) \
    AMRING_FAST gex_Event_t gex_AD_OpNB##name(gex_AD_t, type *_old, gex_Rank_t, void *_at, gex_OP_t, type, type, \
                                              gex_Flags_t); \
    AMRING_FAST int gex_AD_OpNBI##name(gex_AD_t, type *_old, gex_Rank_t, void *_at, gex_OP_t, type, type, \
                                       gex_Flags_t);
AMRING_GEX_ATOMIC(_I32, int32_t)
AMRING_GEX_ATOMIC(_U32, uint32_t)
AMRING_GEX_ATOMIC(_I64, int64_t)
AMRING_GEX_ATOMIC(_U64, uint64_t)
AMRING_GEX_ATOMIC(_FLT, float)
AMRING_GEX_ATOMIC(_DBL, double)

AMRING_END_C

#endif
