/* GASNet-1, specification 1.8, in terms of GASNet-EX. */
#ifndef _INCLUDED_GASNET_H
#define _INCLUDED_GASNET_H

#include "gasnet_vis.h"
#include "gasnetex.h"

AMRING_BEGIN_C

typedef gex_Rank_t gasnet_node_t;
typedef gex_Token_t gasnet_token_t;
typedef gex_AM_Index_t gasnet_handler_t;
typedef gex_AM_Arg_t gasnet_handlerarg_t;
typedef gex_Event_t gasnet_handle_t;
typedef gex_RMA_Value_t gasnet_register_value_t;
typedef gex_HSL_t gasnet_hsl_t;
#define SIZEOF_GASNET_REGISTER_VALUE_T SIZEOF_GEX_RMA_VALUE_T
#define GASNET_INVALID_HANDLE GEX_EVENT_INVALID
#define GASNET_HSL_INITIALIZER GEX_HSL_INITIALIZER

typedef struct {
    gasnet_handler_t index;
    gex_AM_Fn_t fnptr;
} gasnet_handlerentry_t;

/* The job */

AMRING_INLINE int gasnet_init(int *_argc, char ***_argv) {
    return gex_Client_Init(NULL, NULL, NULL, "LEGACY", _argc, _argv, GEX_FLAG_USES_GASNET1);
}

AMRING_INLINE int gasnet_attach(gasnet_handlerentry_t *_table, int _count, uintptr_t _size, uintptr_t _heap_offset) {
    /* These handlers declare nothing, so they take every kind and, by the count of 255, any arguments. */
    const gex_Flags_t _any = GEX_FLAG_AM_SHORT | GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REQREP;
    gex_AM_Entry_t _entries[256 - GEX_AM_INDEX_BASE];
    (void)_heap_offset;
    if (!gex_System_QueryJobSize()) return GASNET_ERR_NOT_INIT;
    if (_count < 0 || _count > 256 - GEX_AM_INDEX_BASE) return GASNET_ERR_BAD_ARG;
    for (int _i = 0; _i < _count; _i++) {
        const gex_AM_Entry_t _entry = {_table[_i].index, _table[_i].fnptr, _any, 255, NULL, NULL};
        _entries[_i] = _entry;
    }
    const int _result = gex_EP_RegisterHandlers(amring_gex_endpoint(), _entries, (size_t)_count);
    if (_result != GASNET_OK) return _result;
    for (int _i = 0; _i < _count; _i++)
        if (!_table[_i].index) _table[_i].index = _entries[_i].gex_index;
    return amring_gex_attach(__func__, NULL, amring_gex_world(), _size, 0);
}

AMRING_INLINE void gasnet_QueryGexObjects(gex_Client_t *_client, gex_EP_t *_ep, gex_TM_t *_tm,
                                          gex_Segment_t *_segment) {
    if (_client) *_client = amring_gex_client();
    if (_ep) *_ep = amring_gex_endpoint();
    if (_tm) *_tm = amring_gex_world();
    if (_segment) *_segment = amring_gex_segment();
}

#define gasnet_mynode gex_System_QueryJobRank
#define gasnet_nodes gex_System_QueryJobSize

#define gasnet_hsl_init gex_HSL_Init
#define gasnet_hsl_destroy gex_HSL_Destroy
#define gasnet_hsl_lock gex_HSL_Lock
#define gasnet_hsl_unlock gex_HSL_Unlock
#define gasnet_hsl_trylock gex_HSL_Trylock
/* No handler interrupts the client. */
#define gasnet_hold_interrupts() ((void)0)
#define gasnet_resume_interrupts() ((void)0)

/* Messages */

#define gasnet_AMMaxArgs() ((size_t)gex_AM_MaxArgs())
#define gasnet_AMMaxMedium gex_AM_LUBRequestMedium
#define gasnet_AMMaxLongRequest gex_AM_LUBRequestLong
#define gasnet_AMMaxLongReply gex_AM_LUBReplyLong

AMRING_INLINE int gasnet_AMGetMsgSource(gasnet_token_t _token, gasnet_node_t *_source) {
    gex_Token_Info_t _info;
    gex_Token_Info(_token, &_info, GEX_TI_SRCRANK);
    *_source = _info.gex_srcrank;
    return GASNET_OK;
}

/* `peer` declares whom a message is for, and the variadic part passes that on. */
#define AMRING_LEGACY_LONG(name, direction, n, peer, ...) \
    AMRING_INLINE int name(peer, gasnet_handler_t _handler, const void *_from, size_t _size, \
                           void *_to AMRING_PARAMETERS(n)) { \
        return gex_AM_##direction##Long##n(__VA_ARGS__, _handler, _from, _size, _to, GEX_EVENT_NOW, \
                                           0 AMRING_ARGUMENTS(n)); \
    }
#define AMRING_LEGACY_SEND(direction, n, peer, ...) \
    AMRING_INLINE int gasnet_AM##direction##Short##n(peer, gasnet_handler_t _handler AMRING_PARAMETERS(n)) { \
        return gex_AM_##direction##Short##n(__VA_ARGS__, _handler, 0 AMRING_ARGUMENTS(n)); \
    } \
    AMRING_INLINE int gasnet_AM##direction##Medium##n(peer, gasnet_handler_t _handler, const void *_from, \
                                                      size_t _size AMRING_PARAMETERS(n)) { \
        return gex_AM_##direction##Medium##n(__VA_ARGS__, _handler, _from, _size, GEX_EVENT_NOW, \
                                             0 AMRING_ARGUMENTS(n)); \
    } \
    AMRING_LEGACY_LONG(gasnet_AM##direction##Long##n, direction, n, peer, __VA_ARGS__)
#define AMRING_LEGACY_SENDS(n) \
    AMRING_LEGACY_SEND(Request, n, gasnet_node_t _node, amring_gex_world(), _node) \
    AMRING_LEGACY_LONG(gasnet_AMRequestLongAsync##n, Request, n, gasnet_node_t _node, amring_gex_world(), _node) \
    AMRING_LEGACY_SEND(Reply, n, gasnet_token_t _token, _token)
AMRING_FOR_EACH_COUNT(AMRING_LEGACY_SENDS)

/* Put and get */

#define gasnet_put(node, to, from, size) ((void)gex_RMA_PutBlocking(amring_gex_world(), node, to, from, size, 0))
#define gasnet_put_nb(node, to, from, size) gex_RMA_PutNB(amring_gex_world(), node, to, from, size, GEX_EVENT_NOW, 0)
#define gasnet_put_nbi(node, to, from, size) \
    ((void)gex_RMA_PutNBI(amring_gex_world(), node, to, from, size, GEX_EVENT_NOW, 0))
#define gasnet_put_bulk gasnet_put
#define gasnet_put_nb_bulk(node, to, from, size) \
    gex_RMA_PutNB(amring_gex_world(), node, to, from, size, GEX_EVENT_DEFER, 0)
#define gasnet_put_nbi_bulk(node, to, from, size) \
    ((void)gex_RMA_PutNBI(amring_gex_world(), node, to, from, size, GEX_EVENT_DEFER, 0))

#define gasnet_get(to, node, from, size) ((void)gex_RMA_GetBlocking(amring_gex_world(), to, node, from, size, 0))
#define gasnet_get_nb(to, node, from, size) gex_RMA_GetNB(amring_gex_world(), to, node, from, size, 0)
#define gasnet_get_nbi(to, node, from, size) ((void)gex_RMA_GetNBI(amring_gex_world(), to, node, from, size, 0))
#define gasnet_get_bulk gasnet_get
#define gasnet_get_nb_bulk gasnet_get_nb
#define gasnet_get_nbi_bulk gasnet_get_nbi

#define gasnet_put_val(node, to, value, size) \
    ((void)gex_RMA_PutBlockingVal(amring_gex_world(), node, to, value, size, 0))
#define gasnet_put_nb_val(node, to, value, size) gex_RMA_PutNBVal(amring_gex_world(), node, to, value, size, 0)
#define gasnet_put_nbi_val(node, to, value, size) \
    ((void)gex_RMA_PutNBIVal(amring_gex_world(), node, to, value, size, 0))
#define gasnet_get_val(node, from, size) gex_RMA_GetBlockingVal(amring_gex_world(), node, from, size, 0)

/* The non-blocking forms of these two are complete on return. */
typedef gasnet_register_value_t gasnet_valget_handle_t;
#define gasnet_get_nb_val gasnet_get_val
AMRING_INLINE gasnet_register_value_t gasnet_wait_syncnb_valget(gasnet_valget_handle_t _handle) { return _handle; }

AMRING_INLINE void gasnet_memset(gasnet_node_t _node, void *_to, int _value, size_t _size) {
    char _block[8192];
    memset(_block, _value, MIN(_size, sizeof _block));
    for (size_t _done = 0; _done < _size; _done += sizeof _block)
        gasnet_put(_node, (char *)_to + _done, _block, MIN(_size - _done, sizeof _block));
}
#define gasnet_memset_nb(node, to, value, size) (gasnet_memset(node, to, value, size), GASNET_INVALID_HANDLE)
#define gasnet_memset_nbi gasnet_memset

/* Vector, indexed and strided. A strided call's first count is the length of an element. */

typedef struct {
    void *addr;
    size_t len;
} gasnet_memvec_t;

#define AMRING_LEGACY_VIS(result, suffix, form) \
    AMRING_INLINE result gasnet_putv##suffix(gasnet_node_t _node, size_t _to_count, const gasnet_memvec_t *_to, \
                                             size_t _from_count, const gasnet_memvec_t *_from) { \
        return gex_VIS_VectorPut##form(amring_gex_world(), _node, _to_count, (const gex_Memvec_t *)_to, \
                                       _from_count, (const gex_Memvec_t *)_from, 0); \
    } \
    AMRING_INLINE result gasnet_getv##suffix(size_t _to_count, const gasnet_memvec_t *_to, gasnet_node_t _node, \
                                             size_t _from_count, const gasnet_memvec_t *_from) { \
        return gex_VIS_VectorGet##form(amring_gex_world(), _to_count, (const gex_Memvec_t *)_to, _node, \
                                       _from_count, (const gex_Memvec_t *)_from, 0); \
    } \
    AMRING_INLINE result gasnet_puts##suffix(gasnet_node_t _node, void *_to, const size_t *_to_strides, void *_from, \
                                             const size_t *_from_strides, const size_t *_counts, size_t _levels) { \
        return gex_VIS_StridedPut##form(amring_gex_world(), _node, _to, (const ptrdiff_t *)_to_strides, _from, \
                                        (const ptrdiff_t *)_from_strides, *_counts, _counts + 1, _levels, 0); \
    } \
    AMRING_INLINE result gasnet_gets##suffix(void *_to, const size_t *_to_strides, gasnet_node_t _node, void *_from, \
                                             const size_t *_from_strides, const size_t *_counts, size_t _levels) { \
        return gex_VIS_StridedGet##form(amring_gex_world(), _to, (const ptrdiff_t *)_to_strides, _node, _from, \
                                        (const ptrdiff_t *)_from_strides, *_counts, _counts + 1, _levels, 0); \
    }
AMRING_LEGACY_VIS(int, _bulk, Blocking)
AMRING_LEGACY_VIS(gasnet_handle_t, _nb_bulk, NB)
AMRING_LEGACY_VIS(int, _nbi_bulk, NBI)

#define gasnet_puti_bulk(...) gex_VIS_IndexedPutBlocking(amring_gex_world(), __VA_ARGS__, 0)
#define gasnet_puti_nb_bulk(...) gex_VIS_IndexedPutNB(amring_gex_world(), __VA_ARGS__, 0)
#define gasnet_puti_nbi_bulk(...) gex_VIS_IndexedPutNBI(amring_gex_world(), __VA_ARGS__, 0)
#define gasnet_geti_bulk(...) gex_VIS_IndexedGetBlocking(amring_gex_world(), __VA_ARGS__, 0)
#define gasnet_geti_nb_bulk(...) gex_VIS_IndexedGetNB(amring_gex_world(), __VA_ARGS__, 0)
#define gasnet_geti_nbi_bulk(...) gex_VIS_IndexedGetNBI(amring_gex_world(), __VA_ARGS__, 0)

/* Completion. Unlike the tests of GASNet-EX, these poll. */

#define gasnet_wait_syncnb gex_Event_Wait
#define gasnet_wait_syncnb_some(handles, count) gex_Event_WaitSome(handles, count, 0)
#define gasnet_wait_syncnb_all(handles, count) gex_Event_WaitAll(handles, count, 0)
#define gasnet_try_syncnb_nopoll gex_Event_Test
#define gasnet_try_syncnb_some_nopoll(handles, count) gex_Event_TestSome(handles, count, 0)
#define gasnet_try_syncnb_all_nopoll(handles, count) gex_Event_TestAll(handles, count, 0)
#define gasnet_try_syncnb(handle) (gasnet_AMPoll(), gex_Event_Test(handle))
#define gasnet_try_syncnb_some(handles, count) (gasnet_AMPoll(), gex_Event_TestSome(handles, count, 0))
#define gasnet_try_syncnb_all(handles, count) (gasnet_AMPoll(), gex_Event_TestAll(handles, count, 0))

#define gasnet_wait_syncnbi_gets() gex_NBI_Wait(GEX_EC_GET, 0)
#define gasnet_wait_syncnbi_puts() gex_NBI_Wait(GEX_EC_PUT, 0)
#define gasnet_wait_syncnbi_all() gex_NBI_Wait(GEX_EC_ALL, 0)
#define gasnet_try_syncnbi_gets() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_GET, 0))
#define gasnet_try_syncnbi_puts() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_PUT, 0))
#define gasnet_try_syncnbi_all() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_ALL, 0))
#define gasnet_begin_nbi_accessregion() gex_NBI_BeginAccessRegion(0)
#define gasnet_end_nbi_accessregion() gex_NBI_EndAccessRegion(0)

AMRING_END_C

#endif
