/* GASNet-EX on amring: vector, indexed and strided put and get. A call is done with its lists on return. */
#ifndef _GASNET_VIS_H
#define _GASNET_VIS_H

#include "gasnetex.h"

AMRING_BEGIN_C

typedef struct {
    const char *_call;
    gex_TM_t _tm;
    gex_Rank_t _rank;
    int _form, _is_put;
    gex_Flags_t _flags;
} amring_gex_vis_t;

/* Each takes the local side first. */
gex_Event_t amring_gex_vector(const amring_gex_vis_t *, size_t, const gex_Memvec_t *, size_t, const gex_Memvec_t *);
gex_Event_t amring_gex_indexed(const amring_gex_vis_t *, size_t, void *const *, size_t, size_t, void *const *, size_t);
gex_Event_t amring_gex_strided(const amring_gex_vis_t *, void *, const ptrdiff_t *, void *, const ptrdiff_t *,
                               size_t _element_size, const size_t *_counts, size_t _levels);

/* `convert` follows the event, to turn it into the form's result. */
#define AMRING_GEX_VIS(result, name, form, is_put, call, convert, ...) \
    AMRING_INLINE result name(gex_TM_t _tm, __VA_ARGS__, gex_Flags_t _flags) { \
        const amring_gex_vis_t _head = {__func__, _tm, _rank, form, is_put, _flags}; \
        return call convert; \
    }
#define AMRING_GEX_VIS_FORMS(name, is_put, call, ...) \
    AMRING_GEX_VIS(int, gex_VIS_##name##Blocking, 0, is_put, call, != GEX_EVENT_INVALID, __VA_ARGS__) \
    AMRING_GEX_VIS(gex_Event_t, gex_VIS_##name##NB, 1, is_put, call, , __VA_ARGS__) \
    AMRING_GEX_VIS(int, gex_VIS_##name##NBI, 2, is_put, call, != GEX_EVENT_INVALID, __VA_ARGS__)

AMRING_GEX_VIS_FORMS(VectorPut, 1, amring_gex_vector(&_head, _from_count, _from, _to_count, _to),
                     gex_Rank_t _rank, size_t _to_count, gex_Memvec_t const _to[],
                     size_t _from_count, gex_Memvec_t const _from[])
AMRING_GEX_VIS_FORMS(VectorGet, 0, amring_gex_vector(&_head, _to_count, _to, _from_count, _from),
                     size_t _to_count, gex_Memvec_t const _to[],
                     gex_Rank_t _rank, size_t _from_count, gex_Memvec_t const _from[])

AMRING_GEX_VIS_FORMS(IndexedPut, 1,
                     amring_gex_indexed(&_head, _from_count, _from, _from_size, _to_count, _to, _to_size),
                     gex_Rank_t _rank, size_t _to_count, void *const _to[], size_t _to_size,
                     size_t _from_count, void *const _from[], size_t _from_size)
AMRING_GEX_VIS_FORMS(IndexedGet, 0,
                     amring_gex_indexed(&_head, _to_count, _to, _to_size, _from_count, _from, _from_size),
                     size_t _to_count, void *const _to[], size_t _to_size,
                     gex_Rank_t _rank, size_t _from_count, void *const _from[], size_t _from_size)

AMRING_GEX_VIS_FORMS(StridedPut, 1,
                     amring_gex_strided(&_head, _from, _from_strides, _to, _to_strides, _size, _counts, _levels),
                     gex_Rank_t _rank, void *_to, const ptrdiff_t _to_strides[], void *_from,
                     const ptrdiff_t _from_strides[], size_t _size, const size_t _counts[], size_t _levels)
AMRING_GEX_VIS_FORMS(StridedGet, 0,
                     amring_gex_strided(&_head, _to, _to_strides, _from, _from_strides, _size, _counts, _levels),
                     void *_to, const ptrdiff_t _to_strides[], gex_Rank_t _rank, void *_from,
                     const ptrdiff_t _from_strides[], size_t _size, const size_t _counts[], size_t _levels)

/* The put that it applies to blocks until its data has landed. */
void gex_VIS_SetPeerCompletionHandler(gex_AM_Index_t, const void *_payload, size_t, gex_Flags_t);
#define GEX_VIS_MAX_PEERCOMPLETION 127

AMRING_END_C

#endif
