/* AM-2, with the extensions of AMUDP 3.21, on amring. Calls are made by one thread at a time. */
#ifndef __AMUDP_H
#define __AMUDP_H

#include "amring/platform.h"

#ifndef AMUDP
#define AMUDP 1
#endif
#define AMUDP_LIBRARY_VERSION_MAJOR 3
#define AMUDP_LIBRARY_VERSION_MINOR 21
#define AMUDP_LIBRARY_VERSION_STR "3.21"
#define AMUDP_BEGIN_EXTERNC AMRING_BEGIN_C
#define AMUDP_END_EXTERNC AMRING_END_C

AMRING_BEGIN_C

#define AM_OK 0
#define AM_ERR_NOT_INIT 1
#define AM_ERR_BAD_ARG 2
#define AM_ERR_RESOURCE 3
#define AM_ERR_NOT_SENT 4
#define AM_ERR_IN_USE 5

/* While it is not zero, a call that fails says why. */
extern int AMX_VerboseErrors;
AMRING_DEFINE_FATAL(AMX_FatalErr)

/* Limits */

#define AMUDP_MAX_SHORT 16
#define AMUDP_MAX_MEDIUM 65000
#define AMUDP_MAX_LONG 65000
#define AMUDP_MAX_NUMHANDLERS 256
#define AMUDP_INIT_NUMTRANSLATIONS 256
#define AMUDP_MAX_NUMTRANSLATIONS (1U << 20)
#define AMUDP_MAX_SEGLENGTH ((uintptr_t)-1)
#define AMUDP_MAX_NETWORKDEPTH 1024

#define AM_MaxShort() AMUDP_MAX_SHORT
#define AM_MaxMedium() AMUDP_MAX_MEDIUM
#define AM_MaxLong() AMUDP_MAX_LONG
#define AM_MaxNumHandlers() AMUDP_MAX_NUMHANDLERS
#define AM_MaxNumTranslations(count) (*(count) = AMUDP_MAX_NUMTRANSLATIONS, AM_OK)
#define AM_MaxSegLength(length) (*(length) = AMUDP_MAX_SEGLENGTH, AM_OK)

/* Bundles and endpoints */

typedef struct amudp_eb *eb_t;
typedef struct amudp_ep *ep_t;
typedef uint64_t tag_t;
typedef struct {
    uint32_t _rank, _endpoint, _reserved[2];
} en_t;
typedef enum { AM_SEQ, AM_PAR, AM_NUM_BUNDLE_MODES } amudp_bundle_mode_t;
typedef enum { AM_NOEVENTS, AM_NOTEMPTY, AM_NUMEVENTMASKS } amudp_eventmask_t;
#define AM_NONE 0
#define AM_ALL 1

/* Under a launcher, the first AM_Init returns once every rank has called it. */
int AM_Init(void);
int AM_Terminate(void);
int AM_AllocateBundle(int _mode, eb_t *);
int AM_FreeBundle(eb_t);
int AM_AllocateEndpoint(eb_t, ep_t *, en_t *);
int AM_FreeEndpoint(ep_t);
int AM_MoveEndpoint(ep_t, eb_t _from, eb_t _to);
int AM_SetExpectedResources(ep_t, int _peers, int _depth);
int AM_GetTag(ep_t, tag_t *);
int AM_SetTag(ep_t, tag_t);
int AM_GetSeg(ep_t, void **, uintptr_t *);
int AM_SetSeg(ep_t, void *, uintptr_t);
AMRING_INLINE int AMUDP_enEqual(en_t _a, en_t _b) { return _a._rank == _b._rank && _a._endpoint == _b._endpoint; }

int AM_Poll(eb_t);
int AM_GetEventMask(eb_t, int *);
int AM_SetEventMask(eb_t, int);
int AM_WaitSema(eb_t);

/* Translations */

int AM_Map(ep_t, int _index, en_t, tag_t);
int AM_MapAny(ep_t, int *_index, en_t, tag_t);
int AM_UnMap(ep_t, int _index);
int AM_GetTranslationInuse(ep_t, int _index);
int AM_GetTranslationTag(ep_t, int _index, tag_t *);
int AM_GetTranslationName(ep_t, int _index, en_t *);
int AM_GetNumTranslations(ep_t, int *);
int AM_SetNumTranslations(ep_t, int);
int AMUDP_SetTranslationTag(ep_t, int _index, tag_t);

/* Handlers and tokens */

typedef uint8_t handler_t;
typedef uint32_t amudp_node_t;
typedef amring_function_t amudp_handler_fn_t;
typedef enum { amudp_Short, amudp_Medium, amudp_Long, amudp_NumCategories } amudp_category_t;

int _AM_SetHandler(ep_t, handler_t, amudp_handler_fn_t);
int _AM_SetHandlerAny(ep_t, handler_t *, amudp_handler_fn_t);
#define AM_SetHandler(ep, handler, function) _AM_SetHandler(ep, handler, (amudp_handler_fn_t)(function))
#define AM_SetHandlerAny(ep, handler, function) _AM_SetHandlerAny(ep, handler, (amudp_handler_fn_t)(function))
AMRING_INLINE int AM_GetNumHandlers(ep_t _ep, int *_count) {
    return _ep && _count ? (*_count = AMUDP_MAX_NUMHANDLERS, AM_OK) : AM_ERR_BAD_ARG;
}
AMRING_INLINE int AM_SetNumHandlers(ep_t _ep, int _count) {
    return !_ep ? AM_ERR_BAD_ARG : _count == AMUDP_MAX_NUMHANDLERS ? AM_OK : AM_ERR_RESOURCE;
}

int AM_GetSourceEndpoint(void *_token, en_t *);
int AM_GetDestEndpoint(void *_token, ep_t *);
int AM_GetMsgTag(void *_token, tag_t *);
int AMUDP_GetSourceId(void *_token, int *_index);
int AMUDP_GetTokenInfo(void *_token, handler_t *, amudp_category_t *, int *_is_request);

/* Handler 0 is a `void (int status, op_t opcode, void *token)`, and takes the messages that come back. */
typedef int op_t;
#define AM_REQUEST_M 1
#define AM_REQUEST_IM 2
#define AM_REQUEST_XFER_M 3
#define AM_REPLY_M 4
#define AM_REPLY_IM 5
#define AM_REPLY_XFER_M 6

#define EBADARGS 1
#define EBADENTRY 2
#define EBADTAG 3
#define EBADHANDLER 4
#define EBADSEGOFF 5
#define EBADLENGTH 6
#define EBADENDPOINT 7
#define ECONGESTION 8
#define EUNREACHABLE 9
#define EREPLYREJECTED 10

/* Messages */

typedef struct {
    const char *_call;
    int _category;
    handler_t _handler;
    const void *_from;
    size_t _size;
    uintptr_t _offset;
    const int32_t *_words;
    size_t _count;
} amring_am2_message_t;

int amring_am2_request(ep_t, amudp_node_t, const amring_am2_message_t *, int _may_block);
int amring_am2_reply(void *_token, const amring_am2_message_t *);

/* `send` passes `_message` on, and the variadic part declares all that comes before the arguments. */
#define AMRING_AM2_FORM(name, n, send, category, from, size, offset, ...) \
    AMRING_INLINE int name##n(__VA_ARGS__ AMRING_PARAMETERS(n)) { \
        AMRING_PACK(n) \
        const amring_am2_message_t _message = {__func__, category, _handler, from, size, offset, AMRING_PACKED(n)}; \
        return send; \
    }
#define AMRING_AM2_XFER(name, n, send, ...) \
    AMRING_AM2_FORM(name, n, send, amudp_Long, _from, _size, _offset, __VA_ARGS__, uintptr_t _offset, \
                    handler_t _handler, const void *_from, size_t _size)
#define AMRING_AM2_FORMS(name, n, send, ...) \
    AMRING_AM2_FORM(name, n, send, amudp_Short, NULL, 0, 0, __VA_ARGS__, handler_t _handler) \
    AMRING_AM2_FORM(name##I, n, send, amudp_Medium, _from, _size, 0, __VA_ARGS__, handler_t _handler, \
                    const void *_from, size_t _size) \
    AMRING_AM2_XFER(name##Xfer, n, send, __VA_ARGS__)
#define AMRING_AM2_SEND(n) \
    AMRING_AM2_FORMS(AM_Request, n, amring_am2_request(_ep, _to, &_message, 1), ep_t _ep, amudp_node_t _to) \
    AMRING_AM2_XFER(AM_RequestXferAsync, n, amring_am2_request(_ep, _to, &_message, 0), ep_t _ep, amudp_node_t _to) \
    AMRING_AM2_FORMS(AM_Reply, n, amring_am2_reply(_token, &_message), void *_token)
AMRING_FOR_EACH_COUNT(AMRING_AM2_SEND)

AMRING_END_C

#include "amring/am2_statistics.h"

/* The names that AMUDP shares with its siblings. */
typedef amudp_stats_t amx_stats_t;
typedef amudp_handler_fn_t amx_handler_fn_t;
typedef amudp_category_t amx_category_t;
#define amx_Short amudp_Short
#define amx_Medium amudp_Medium
#define amx_Long amudp_Long
#define AMX_enEqual AMUDP_enEqual
#define AMX_SetTranslationTag AMUDP_SetTranslationTag
#define AMX_GetSourceId AMUDP_GetSourceId
#define AMX_GetTokenInfo AMUDP_GetTokenInfo
#define AMX_GetEndpointStatistics AMUDP_GetEndpointStatistics
#define AMX_AggregateStatistics AMUDP_AggregateStatistics
#define AMX_DumpStatistics AMUDP_DumpStatistics
#define AMX_initial_stats AMUDP_initial_stats

#endif
