/* Part of gasnetex.h: messages with a negotiated payload. */
AMRING_BEGIN_C

typedef struct amring_gex_descriptor *gex_AM_SrcDesc_t;
#define GEX_AM_SRCDESC_NO_OP ((gex_AM_SrcDesc_t)(uintptr_t)0)

#define GASNET_NATIVE_NP_ALLOC_REQ_MEDIUM 1
#define GASNET_SUPPORTS_AM_CANCEL 20240418L
#define GASNET_SUPPORTS_AM_COMMIT_V2 20240906L

void *gex_AM_SrcDescAddr(gex_AM_SrcDesc_t);
size_t gex_AM_SrcDescSize(gex_AM_SrcDesc_t);

typedef struct {
    const char *_call;
    const void *_buffer;
    size_t _least, _most;
    gex_Event_t *_local;
    gex_Flags_t _flags;
    unsigned int _count;
    int _is_long;
} amring_gex_offer_t;

gex_AM_SrcDesc_t amring_gex_prepare_request(const amring_gex_offer_t *, gex_TM_t, gex_Rank_t);
gex_AM_SrcDesc_t amring_gex_prepare_reply(const amring_gex_offer_t *, gex_Token_t);
int amring_gex_cancel(const char *_call, gex_AM_SrcDesc_t);
int amring_gex_commit(const char *_call, gex_AM_SrcDesc_t, gex_AM_Index_t, size_t, void **_to, gex_Flags_t,
                      const int32_t *, size_t);

/* The variadic part declares whom the message is for, which `prepare` passes on. */
#define AMRING_GEX_PREPARE(direction, prepare, ...) \
    AMRING_INLINE gex_AM_SrcDesc_t gex_AM_Prepare##direction##Medium( \
        __VA_ARGS__, const void *_buffer, size_t _least, size_t _most, gex_Event_t *_local, gex_Flags_t _flags, \
        unsigned int _count) { \
        const amring_gex_offer_t _offer = {__func__, _buffer, _least, _most, _local, _flags, _count, 0}; \
        return prepare; \
    } \
    AMRING_INLINE gex_AM_SrcDesc_t gex_AM_Prepare##direction##Long( \
        __VA_ARGS__, const void *_buffer, size_t _least, size_t _most, void *_to, gex_Event_t *_local, \
        gex_Flags_t _flags, unsigned int _count) { \
        const amring_gex_offer_t _offer = {__func__, _buffer, _least, _most, _local, _flags, _count, 1}; \
        (void)_to; \
        return prepare; \
    }
AMRING_GEX_PREPARE(Request, amring_gex_prepare_request(&_offer, _tm, _rank), gex_TM_t _tm, gex_Rank_t _rank)
AMRING_GEX_PREPARE(Reply, amring_gex_prepare_reply(&_offer, _token), gex_Token_t _token)

#define AMRING_GEX_CANCEL(name) \
    AMRING_INLINE int gex_AM_Cancel##name(gex_AM_SrcDesc_t _sd, gex_Flags_t _flags) { \
        return _flags ? GASNET_ERR_BAD_ARG : amring_gex_cancel(__func__, _sd); \
    }
AMRING_GEX_CANCEL(RequestMedium)
AMRING_GEX_CANCEL(RequestLong)
AMRING_GEX_CANCEL(ReplyMedium)
AMRING_GEX_CANCEL(ReplyLong)

/* The variadic part declares the size, and a Long's address, which `to` points to. */
#define AMRING_GEX_COMMIT(name, n, to, ...) \
    AMRING_INLINE void gex_AM_Commit##name##n(gex_AM_SrcDesc_t _sd, gex_AM_Index_t _handler, \
                                              __VA_ARGS__ AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        amring_gex_commit(__func__, _sd, _handler, _size, to, 0, AMRING_PACKED(n)); \
    } \
    AMRING_INLINE int gex_AM_Commit##name##n##_v2(gex_AM_SrcDesc_t _sd, gex_AM_Index_t _handler, __VA_ARGS__, \
                                                  gex_Flags_t _flags AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        return amring_gex_commit(__func__, _sd, _handler, _size, to, _flags, AMRING_PACKED(n)); \
    }
#define AMRING_GEX_COMMITS(n) \
    AMRING_GEX_COMMIT(RequestMedium, n, NULL, size_t _size) \
    AMRING_GEX_COMMIT(ReplyMedium, n, NULL, size_t _size) \
    AMRING_GEX_COMMIT(RequestLong, n, &_to, size_t _size, void *_to) \
    AMRING_GEX_COMMIT(ReplyLong, n, &_to, size_t _size, void *_to)
AMRING_FOR_EACH_COUNT(AMRING_GEX_COMMITS)

#define gex_AM_CommitRequestMedium(sd, handler, ...) \
    AMRING_COUNTED(gex_AM_CommitRequestMedium, __VA_ARGS__)(sd, handler, __VA_ARGS__)
#define gex_AM_CommitReplyMedium(sd, handler, ...) \
    AMRING_COUNTED(gex_AM_CommitReplyMedium, __VA_ARGS__)(sd, handler, __VA_ARGS__)
#define gex_AM_CommitRequestLong(sd, handler, size, ...) \
    AMRING_COUNTED(gex_AM_CommitRequestLong, __VA_ARGS__)(sd, handler, size, __VA_ARGS__)
#define gex_AM_CommitReplyLong(sd, handler, size, ...) \
    AMRING_COUNTED(gex_AM_CommitReplyLong, __VA_ARGS__)(sd, handler, size, __VA_ARGS__)

#define AMRING_COUNTED_V2(name, ...) AMRING_PASTE(AMRING_COUNTED(name, __VA_ARGS__), _v2)
#define gex_AM_CommitRequestMedium_v2(sd, handler, size, ...) \
    AMRING_COUNTED_V2(gex_AM_CommitRequestMedium, __VA_ARGS__)(sd, handler, size, __VA_ARGS__)
#define gex_AM_CommitReplyMedium_v2(sd, handler, size, ...) \
    AMRING_COUNTED_V2(gex_AM_CommitReplyMedium, __VA_ARGS__)(sd, handler, size, __VA_ARGS__)
#define gex_AM_CommitRequestLong_v2(sd, handler, size, to, ...) \
    AMRING_COUNTED_V2(gex_AM_CommitRequestLong, __VA_ARGS__)(sd, handler, size, to, __VA_ARGS__)
#define gex_AM_CommitReplyLong_v2(sd, handler, size, to, ...) \
    AMRING_COUNTED_V2(gex_AM_CommitReplyLong, __VA_ARGS__)(sd, handler, size, to, __VA_ARGS__)

AMRING_END_C
