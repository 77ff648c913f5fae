/* amring's own interface: start-up inside another runtime, performance variables and tracing.
 * Every call returns AMRING_OK or an error, and sets its results only in the first case. */
#ifndef AMRING_H
#define AMRING_H

#include "amring/base.h"

AMRING_BEGIN_C

enum {
    AMRING_OK,
    AMRING_ERR_NOT_INIT,
    AMRING_ERR_IN_HANDLER,
    AMRING_ERR_BAD_ARG,
    AMRING_ERR_NOT_FOUND,
    AMRING_ERR_BAD_INDEX,
    AMRING_ERR_BAD_SESSION,
    AMRING_ERR_BAD_HANDLE,
    AMRING_ERR_NOT_BOUND,
    AMRING_ERR_NO_STARTSTOP,
    AMRING_ERR_NO_WRITE,
    AMRING_ERR_NO_ATOMIC,
    AMRING_ERR_IN_USE,
    AMRING_ERR_FULL,
    AMRING_ERR_STARTED
};

AMRING_INLINE const char *amring_strerror(int _code) {
    static const char *const _texts[] = {
        "no error",
        "the rank has not been started",
        "not allowed in a handler, or once the job is ending",
        "an argument is invalid",
        "there is no variable of that name",
        "there is no valid variable or element at that index",
        "the session is not open",
        "the handle was freed, or belongs to another session",
        "the handle's variable has been invalidated",
        "the handle is continuous, or already started or stopped",
        "the variable is read-only",
        "the variable cannot be read and reset at once",
        "the variable has handles, so its class and type cannot change",
        "there is no room for another variable, session or handle",
        "the rank has been started, or already has an allgather",
    };
    return _code >= 0 && _code <= AMRING_ERR_STARTED ? _texts[_code] : "an unknown error";
}

/* Start-up and finalizing, for a library inside a program that has its own runtime, such as MPI. */

/* Fills `all` with every rank's `bytes` at `own`, in the order of the ranks, and returns 0 on success. */
typedef int (*amring_allgather_t)(const void *_own, void *_all, size_t _bytes, void *_context);

/* Has gex_Client_Init or AM_Init make a job of these `size` processes through `allgather`, with no launcher protocol.
 * It is called a few times during that call, on the same thread, and never afterwards. */
int amring_set_allgather(uint32_t _rank, uint32_t _size, amring_allgather_t, void *_context);

/* Completes this rank's operations, and runs its handlers until every rank has called this or returned from main.
 * Then the process goes on without amring, and its segments stay valid. */
int amring_finalize(void);

/* Variables. Classes, sessions and handles behave as those of MPI_T. */

typedef uint32_t amring_pvar_t;
typedef uint64_t amring_pvar_session_t;
typedef uint64_t amring_pvar_handle_t;

typedef enum {
    AMRING_PVAR_STATE,
    AMRING_PVAR_LEVEL,
    AMRING_PVAR_SIZE,
    AMRING_PVAR_PERCENTAGE,
    AMRING_PVAR_HIGH_WATERMARK,
    AMRING_PVAR_LOW_WATERMARK,
    AMRING_PVAR_COUNTER,
    AMRING_PVAR_AGGREGATE,
    AMRING_PVAR_TIMER,
    AMRING_PVAR_GENERIC
} amring_pvar_class_t;

typedef enum {
    AMRING_TYPE_INT,
    AMRING_TYPE_UNSIGNED_INT,
    AMRING_TYPE_UNSIGNED_LONG,
    AMRING_TYPE_UNSIGNED_LONG_LONG,
    AMRING_TYPE_SIZE_T,
    AMRING_TYPE_STRING,
    AMRING_TYPE_VERSION_STRING,
    AMRING_TYPE_BOOL,
    AMRING_TYPE_DOUBLE,
    AMRING_TYPE_LONG,
    AMRING_TYPE_INT32_T,
    AMRING_TYPE_UINT32_T,
    AMRING_TYPE_INT64_T,
    AMRING_TYPE_UINT64_T
} amring_type_t;

enum { AMRING_PVAR_READ_ONLY = 0x80, AMRING_PVAR_CONTINUOUS = 0x100, AMRING_PVAR_ATOMIC = 0x200 };

/* One element. The variable's type says which member holds it. */
typedef union {
    uint64_t as_unsigned;
    int64_t as_signed;
    double as_double;
} amring_value_t;

/* Its strings last as long as the process. */
typedef struct {
    const char *name, *description;
    amring_pvar_class_t pvar_class;
    amring_type_t type;
    uint32_t flags;
    int verbosity;
    int is_by_peer;
    size_t elements;
} amring_pvar_info_t;

/* Indices run from 0 to the count. Those of invalidated variables give AMRING_ERR_BAD_INDEX. */
int amring_pvar_count(uint32_t *_count);
int amring_pvar_find(const char *_name, amring_pvar_t *);
int amring_pvar_info(amring_pvar_t, amring_pvar_info_t *);
/* The name of one element, for a variable that has several. */
int amring_pvar_label(amring_pvar_t, size_t _element, const char **_label);
/* The present values, with no handle. Only a variable that is by peer looks at the peer's rank. */
int amring_pvar_load(amring_pvar_t, uint32_t _peer, amring_value_t *_values, size_t _count);

/* A variable of the program's own, with one element, which `amring pvars` shows too. */
int amring_pvar_register(const char *_name, const char *_description, amring_pvar_class_t, amring_type_t,
                         uint32_t _flags, amring_pvar_t *);
int amring_pvar_store(amring_pvar_t, amring_value_t);
int amring_pvar_add(amring_pvar_t, amring_value_t _amount);
int amring_pvar_invalidate(amring_pvar_t);

int amring_pvar_session_open(amring_pvar_session_t *);
int amring_pvar_session_close(amring_pvar_session_t);
/* A handle starts at zero, and stopped unless its variable is continuous. */
int amring_pvar_handle_allocate(amring_pvar_session_t, amring_pvar_t, uint32_t _peer, amring_pvar_handle_t *,
                                size_t *_elements);
int amring_pvar_handle_free(amring_pvar_session_t, amring_pvar_handle_t);

/* These three also take every handle of the session at once. */
#define AMRING_PVAR_ALL_HANDLES UINT64_MAX
int amring_pvar_start(amring_pvar_session_t, amring_pvar_handle_t);
int amring_pvar_stop(amring_pvar_session_t, amring_pvar_handle_t);
int amring_pvar_reset(amring_pvar_session_t, amring_pvar_handle_t);

/* The count is the handle's number of elements. */
int amring_pvar_read(amring_pvar_session_t, amring_pvar_handle_t, amring_value_t *_values, size_t _count);
int amring_pvar_write(amring_pvar_session_t, amring_pvar_handle_t, const amring_value_t *_values, size_t _count);
int amring_pvar_read_reset(amring_pvar_session_t, amring_pvar_handle_t, amring_value_t *_values, size_t _count);

/* The trace, which AMRING_TRACE or `amring run --trace` starts. Without one, these succeed and do nothing. */

typedef int32_t amring_state_t;
typedef uint64_t amring_entered_t;
/* Otherwise a colour is 0xRRGGBB. */
#define AMRING_COLOUR_ANY (-1)

int amring_trace_is_active(int *_active);
int amring_trace_enable(int _enabled);
/* Ranks that describe the same states in the same order get the same ids, which merging relies on. */
int amring_trace_describe(const char *_name, int32_t _colour, amring_state_t *);
int amring_trace_name_handler(uint8_t _index, const char *_name, int32_t _colour);
/* Events nest: the last one entered is the first one left. */
int amring_trace_enter(amring_entered_t *);
int amring_trace_leave(amring_entered_t, amring_state_t);
/* The two ends of an arrow, which pair in order for each tag. */
int amring_trace_send(uint32_t _to, uint32_t _tag, uint64_t _bytes);
int amring_trace_receive(uint32_t _from, uint32_t _tag, uint64_t _bytes);

AMRING_END_C

#endif
