/* Part of gasnetex.h: handlers, tokens, limits, and messages with a fixed payload. */
AMRING_BEGIN_C

typedef struct amring_gex_token *gex_Token_t;
typedef uint8_t gex_AM_Index_t;
typedef int32_t gex_AM_Arg_t;
typedef amring_function_t gex_AM_Fn_t;
#define GEX_AM_INDEX_BASE 128

typedef struct {
    gex_AM_Index_t gex_index;
    gex_AM_Fn_t gex_fnptr;
    gex_Flags_t gex_flags;
    unsigned int gex_nargs;
    const void *gex_cdata;
    const char *gex_name;
} gex_AM_Entry_t;

int gex_EP_RegisterHandlers(gex_EP_t, gex_AM_Entry_t *_table, size_t _count);

typedef struct {
    gex_Rank_t gex_srcrank;
    gex_EP_t gex_ep;
    const gex_AM_Entry_t *gex_entry;
    int gex_is_req;
    int gex_is_long;
} gex_Token_Info_t;

typedef unsigned int gex_TI_t;
#define GEX_TI_SRCRANK ((gex_TI_t)1 << 0)
#define GEX_TI_ENTRY ((gex_TI_t)1 << 1)
#define GEX_TI_IS_REQ ((gex_TI_t)1 << 2)
#define GEX_TI_IS_LONG ((gex_TI_t)1 << 3)
#define GEX_TI_EP ((gex_TI_t)1 << 4)
#define GEX_TI_ALL (((gex_TI_t)1 << 5) - 1)
#define GASNET_SUPPORTS_TI_SRCRANK 1
#define GASNET_SUPPORTS_TI_ENTRY 1
#define GASNET_SUPPORTS_TI_IS_REQ 1
#define GASNET_SUPPORTS_TI_IS_LONG 1
#define GASNET_SUPPORTS_TI_EP 1

gex_TI_t gex_Token_Info(gex_Token_t, gex_Token_Info_t *, gex_TI_t _mask);

/* Limits. Only a Long request from the client's own buffer may be longer than a Medium. */

#define gex_AM_MaxArgs() ((unsigned int)16)

size_t amring_gex_payload_max(const char *_call, int _is_long_request);
#define AMRING_GEX_LIMIT(name, is_long_request) \
    AMRING_INLINE size_t gex_AM_LUB##name(void) { return amring_gex_payload_max(__func__, is_long_request); } \
    AMRING_INLINE size_t gex_AM_Max##name(gex_TM_t _tm, gex_Rank_t _rank, const gex_Event_t *_local, \
                                          gex_Flags_t _flags, unsigned int _count) { \
        (void)_tm, (void)_rank, (void)_local, (void)_count; \
        return amring_gex_payload_max(__func__, !(_flags & GEX_FLAG_AM_PREPARE_LEAST_ALLOC) & is_long_request); \
    }
AMRING_GEX_LIMIT(RequestMedium, 0)
AMRING_GEX_LIMIT(RequestLong, 1)
AMRING_GEX_LIMIT(ReplyMedium, 0)
AMRING_GEX_LIMIT(ReplyLong, 0)

#define AMRING_GEX_TOKEN_LIMIT(name) \
    AMRING_INLINE size_t gex_Token_Max##name(gex_Token_t _token, const gex_Event_t *_local, gex_Flags_t _flags, \
                                             unsigned int _count) { \
        (void)_token; \
        return gex_AM_Max##name(GEX_TM_INVALID, 0, _local, _flags, _count); \
    }
AMRING_GEX_TOKEN_LIMIT(ReplyMedium)
AMRING_GEX_TOKEN_LIMIT(ReplyLong)

/* Sending. A payload is free again when its call returns, and a reply always has room. */

AMRING_FAST int amring_gex_request_short(gex_TM_t, gex_Rank_t, gex_AM_Index_t, gex_Flags_t, const int32_t *, size_t);
AMRING_FAST int amring_gex_request_medium(gex_TM_t, gex_Rank_t, gex_AM_Index_t, const void *, size_t, gex_Flags_t,
                                          const int32_t *, size_t);
AMRING_FAST int amring_gex_request_long(gex_TM_t, gex_Rank_t, gex_AM_Index_t, const void *, size_t, void *_to,
                                        gex_Flags_t, const int32_t *, size_t);
AMRING_FAST int amring_gex_reply_short(gex_Token_t, gex_AM_Index_t, const int32_t *, size_t);
AMRING_FAST int amring_gex_reply_medium(gex_Token_t, gex_AM_Index_t, const void *, size_t, const int32_t *, size_t);
AMRING_FAST int amring_gex_reply_long(gex_Token_t, gex_AM_Index_t, const void *, size_t, void *_to,
                                      const int32_t *, size_t);

/* A Short message passes up to two arguments in a register. The variadic part is all that comes before them. */
AMRING_FAST int amring_gex_request_0(gex_TM_t, gex_Rank_t, gex_AM_Index_t, gex_Flags_t);
AMRING_FAST int amring_gex_request_1(gex_TM_t, gex_Rank_t, gex_AM_Index_t, gex_Flags_t, int32_t);
AMRING_FAST int amring_gex_request_2(gex_TM_t, gex_Rank_t, gex_AM_Index_t, gex_Flags_t, uint64_t);
AMRING_FAST int amring_gex_reply_0(gex_Token_t, gex_AM_Index_t);
AMRING_FAST int amring_gex_reply_1(gex_Token_t, gex_AM_Index_t, int32_t);
AMRING_FAST int amring_gex_reply_2(gex_Token_t, gex_AM_Index_t, uint64_t);
#define AMRING_GEX_SHORT(name, n, ...) \
    (n == 0   ? name##0(__VA_ARGS__) \
     : n == 1 ? name##1(__VA_ARGS__, _words[0]) \
     : n == 2 ? name##2(__VA_ARGS__, (uint32_t)_words[0] | (uint64_t)_words[n == 2] << 32) \
              : name##short(__VA_ARGS__, AMRING_PACKED(n)))

AMRING_INLINE void amring_gex_complete_locally(gex_Event_t *_local) {
    if ((uintptr_t)_local > (uintptr_t)GEX_EVENT_GROUP) *_local = GEX_EVENT_INVALID;
}

#define AMRING_GEX_SEND(n) \
    AMRING_INLINE int gex_AM_RequestShort##n(gex_TM_t _tm, gex_Rank_t _rank, gex_AM_Index_t _handler, \
                                             gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        return AMRING_GEX_SHORT(amring_gex_request_, n, _tm, _rank, _handler, _flags); \
    } \
    AMRING_INLINE int gex_AM_RequestMedium##n(gex_TM_t _tm, gex_Rank_t _rank, gex_AM_Index_t _handler, \
                                              const void *_from, size_t _size, gex_Event_t *_local, \
                                              gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        amring_gex_complete_locally(_local); \
        return amring_gex_request_medium(_tm, _rank, _handler, _from, _size, _flags, AMRING_PACKED(n)); \
    } \
    AMRING_INLINE int gex_AM_RequestLong##n(gex_TM_t _tm, gex_Rank_t _rank, gex_AM_Index_t _handler, \
                                            const void *_from, size_t _size, void *_to, gex_Event_t *_local, \
                                            gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        amring_gex_complete_locally(_local); \
        return amring_gex_request_long(_tm, _rank, _handler, _from, _size, _to, _flags, AMRING_PACKED(n)); \
    } \
    AMRING_INLINE int gex_AM_ReplyShort##n(gex_Token_t _token, gex_AM_Index_t _handler, \
                                           gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        (void)_flags; \
        return AMRING_GEX_SHORT(amring_gex_reply_, n, _token, _handler); \
    } \
    AMRING_INLINE int gex_AM_ReplyMedium##n(gex_Token_t _token, gex_AM_Index_t _handler, const void *_from, \
                                            size_t _size, gex_Event_t *_local, \
                                            gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        (void)_flags, amring_gex_complete_locally(_local); \
        return amring_gex_reply_medium(_token, _handler, _from, _size, AMRING_PACKED(n)); \
    } \
    AMRING_INLINE int gex_AM_ReplyLong##n(gex_Token_t _token, gex_AM_Index_t _handler, const void *_from, \
                                          size_t _size, void *_to, gex_Event_t *_local, \
                                          gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        (void)_flags, amring_gex_complete_locally(_local); \
        return amring_gex_reply_long(_token, _handler, _from, _size, _to, AMRING_PACKED(n)); \
    }
AMRING_FOR_EACH_COUNT(AMRING_GEX_SEND)

/* The forms with no number. The count is of the macro's arguments after the first, which is a fixed one. */
#define AMRING_PICK(x, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) count
#define AMRING_COUNTED(name, ...) \
    AMRING_PASTE(name, AMRING_PICK(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~))

#define gex_AM_RequestShort(tm, rank, handler, ...) \
    AMRING_COUNTED(gex_AM_RequestShort, __VA_ARGS__)(tm, rank, handler, __VA_ARGS__)
#define gex_AM_RequestMedium(tm, rank, handler, from, size, local, ...) \
    AMRING_COUNTED(gex_AM_RequestMedium, __VA_ARGS__)(tm, rank, handler, from, size, local, __VA_ARGS__)
#define gex_AM_RequestLong(tm, rank, handler, from, size, to, local, ...) \
    AMRING_COUNTED(gex_AM_RequestLong, __VA_ARGS__)(tm, rank, handler, from, size, to, local, __VA_ARGS__)
#define gex_AM_ReplyShort(token, handler, ...) \
    AMRING_COUNTED(gex_AM_ReplyShort, __VA_ARGS__)(token, handler, __VA_ARGS__)
#define gex_AM_ReplyMedium(token, handler, from, size, local, ...) \
    AMRING_COUNTED(gex_AM_ReplyMedium, __VA_ARGS__)(token, handler, from, size, local, __VA_ARGS__)
#define gex_AM_ReplyLong(token, handler, from, size, to, local, ...) \
    AMRING_COUNTED(gex_AM_ReplyLong, __VA_ARGS__)(token, handler, from, size, to, local, __VA_ARGS__)

AMRING_END_C
