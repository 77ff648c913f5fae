/* The part of GASNet's portability tools that ordinary clients use, on amring. */
#ifndef _INCLUDED_GASNET_TOOLS_H
#define _INCLUDED_GASNET_TOOLS_H

#include "amring/platform.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GASNETT_RELEASE_VERSION_MAJOR 2025
#define GASNETT_RELEASE_VERSION_MINOR 8
#define GASNETT_RELEASE_VERSION_PATCH 0
#define GASNETT_SPEC_VERSION_MAJOR 1
#define GASNETT_SPEC_VERSION_MINOR 20
#define GASNETT_CONFIG_STRING "RELEASE=2025.8.0,SPEC=1.20,LIBRARY=amring"
#define GASNETT_SYSTEM_TUPLE AMRING_STRING(PLATFORM_ARCH_FAMILYNAME) "-linux"

#if !defined(GASNETT_THREAD_SAFE) && (defined(GASNET_PAR) || defined(GASNET_PARSYNC))
#define GASNETT_THREAD_SAFE 1
#endif
#ifndef HAVE_PTHREAD_H
#define HAVE_PTHREAD_H 1
#endif

/* A unit for segments' sizes. They start at multiples of the system's page, which may be larger. */
#define GASNETT_PAGESHIFT 12
#define GASNETT_PAGESIZE 4096
#define GASNETT_CACHE_LINE_BYTES 128
/* For sizing tables. The library sets no limit of its own. */
#define GASNETT_MAX_THREADS 256

/* Annotations */

#define GASNETT_BEGIN_EXTERNC AMRING_BEGIN_C
#define GASNETT_END_EXTERNC AMRING_END_C
#ifdef __cplusplus
#define GASNETT_EXTERNC extern "C"
#else
#define GASNETT_EXTERNC
#endif
#define GASNETT_INLINE(name) AMRING_INLINE
#define GASNETT_NEVER_INLINE(name, declarator) __attribute__((__noinline__)) declarator
#define GASNETT_FORMAT_PRINTF(name, format, first, declarator) \
    __attribute__((__format__(__printf__, format, first))) declarator
#define GASNETT_FORMAT_PRINTF_FUNCPTR GASNETT_FORMAT_PRINTF
#define GASNETT_NORETURN AMRING_NORETURN
#define GASNETT_CONST __attribute__((__const__))
#define GASNETT_PURE __attribute__((__pure__))
#define GASNETT_MALLOC __attribute__((__malloc__))
#define GASNETT_USED __attribute__((__used__))
#define GASNETT_HOT __attribute__((__hot__))
#define GASNETT_COLD __attribute__((__cold__))
#define GASNETT_DEPRECATED __attribute__((__deprecated__))
#define GASNETT_WARN_UNUSED_RESULT __attribute__((__warn_unused_result__))
#define GASNETT_FALLTHROUGH __attribute__((__fallthrough__));
#define GASNETT_RESTRICT __restrict__
#define GASNETT_NORETURNP(name)
#define GASNETT_CONSTP(name)
#define GASNETT_PUREP(name)
#define GASNETT_MALLOCP(name)
#define GASNETT_CURRENT_FUNCTION __func__
#define GASNETT_IDENT(name, text) \
    extern volatile char name[]; \
    volatile char name[] = text
#define GASNETT_UNUSED_ARGS1(a) ((void)(a))
#define GASNETT_UNUSED_ARGS2(a, b) ((void)(a), (void)(b))
#define GASNETT_UNUSED_ARGS3(a, ...) ((void)(a), GASNETT_UNUSED_ARGS2(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS4(a, ...) ((void)(a), GASNETT_UNUSED_ARGS3(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS5(a, ...) ((void)(a), GASNETT_UNUSED_ARGS4(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS6(a, ...) ((void)(a), GASNETT_UNUSED_ARGS5(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS7(a, ...) ((void)(a), GASNETT_UNUSED_ARGS6(__VA_ARGS__))
#define GASNETT_UNUSED_ARGS8(a, ...) ((void)(a), GASNETT_UNUSED_ARGS7(__VA_ARGS__))

#define GASNETT_PREDICT_TRUE(condition) __builtin_expect(!!(condition), 1)
#define GASNETT_PREDICT_FALSE(condition) __builtin_expect(!!(condition), 0)
#define gasnett_constant_p __builtin_constant_p
#define gasnett_unreachable __builtin_unreachable
#define gasnett_assume(condition) ((condition) ? (void)0 : __builtin_unreachable())
#define gasnett_current_loc __FILE__ ":" AMRING_STRING(__LINE__)

/* Names outside any namespace, which clients have come to rely on. */
#ifndef if_pf
#define if_pt(condition) if (GASNETT_PREDICT_TRUE(condition))
#define if_pf(condition) if (GASNETT_PREDICT_FALSE(condition))
#endif
#ifndef _STRINGIFY
#define _STRINGIFY(x) AMRING_STRING(x)
#endif
#ifndef _CONCAT
#define _CONCAT(a, b) AMRING_PASTE(a, b)
#endif
#ifndef PRIuSZ
#define PRIuSZ "zu"
#define PRIdSZ "zd"
#define PRIiSZ "zi"
#define PRIxSZ "zx"
#define PRIdPD "td"
#endif
#ifndef SIZEOF_INT
#define SIZEOF_INT __SIZEOF_INT__
#endif
#ifndef SIZEOF_LONG
#define SIZEOF_LONG __SIZEOF_LONG__
#endif
#ifndef SIZEOF_SIZE_T
#define SIZEOF_SIZE_T __SIZEOF_SIZE_T__
#endif
#ifndef SIZEOF_VOID_P
#define SIZEOF_VOID_P __SIZEOF_POINTER__
#endif
#ifndef MIN
#define MIN(a, b) (((a) < (b)) ? (a) : (b))
#endif
#ifndef MAX
#define MAX(a, b) (((a) > (b)) ? (a) : (b))
#endif

/* As in a GASNet that was configured without tracing and statistics. amring's own are in amring.h. */
#define GASNETT_TRACE_ENABLED 0
#define GASNETT_TRACE_PRINTF(...) ((void)0)
#define GASNETT_TRACE_PRINTF_FORCE(...) ((void)0)
#define GASNETT_TRACE_SETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_GETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_FREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_UNFREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_GETMASK() ""
#define GASNETT_TRACE_SETMASK(mask) ((void)0)
#define GASNETT_TRACE_GET_TRACELOCAL() 0
#define GASNETT_TRACE_SET_TRACELOCAL(value) ((void)0)
#define GASNETT_STATS_ENABLED 0
#define GASNETT_STATS_PRINTF(...) ((void)0)
#define GASNETT_STATS_PRINTF_FORCE(...) ((void)0)
#define GASNETT_STATS_GETMASK() ""
#define GASNETT_STATS_SETMASK(mask) ((void)0)
#define GASNETT_STATS_DUMP(reset) ((void)0)
#define gasnett_performance_warning_str() ""

AMRING_BEGIN_C

/* Time. A tick is a nanosecond. */

typedef uint64_t gasnett_tick_t;
#define GASNETT_TICK_MIN ((gasnett_tick_t)0)
#define GASNETT_TICK_MAX ((gasnett_tick_t)-1)
gasnett_tick_t gasnett_ticks_now(void);
AMRING_INLINE uint64_t gasnett_ticks_to_ns(gasnett_tick_t _ticks) { return _ticks; }
AMRING_INLINE uint64_t gasnett_ticks_to_us(gasnett_tick_t _ticks) { return _ticks / 1000; }
double gasnett_tick_granularityus(void);
double gasnett_tick_overheadus(void);
uint64_t gasnett_gettimeofday_us(void);
int gasnett_nsleep(uint64_t _nanoseconds);

/* The host and the process */

int gasnett_cpu_count(void);
uint64_t gasnett_getPhysMemSz(int _fatal_if_unknown);
const char *gasnett_gethostname(void);
#define gasnett_isLittleEndian() 1
#define gasnett_sched_yield() ((void)sched_yield())
#define gasnett_flush_streams() ((void)fflush(NULL))
#define gasnett_killmyprocess _exit
typedef void (*gasnett_sighandlerfn_t)(int);
#define gasnett_reghandler signal
AMRING_DEFINE_FATAL(gasnett_fatalerror)
#define gasnett_fatalerror_nopos gasnett_fatalerror

/* The environment */

#define gasnett_getenv getenv
AMRING_INLINE char *gasnett_getenv_withdefault(const char *_name, const char *_default) {
    char *_value = getenv(_name);
    return _value ? _value : (char *)(uintptr_t)_default;
}
int gasnett_getenv_yesno_withdefault(const char *_name, int _default);
int64_t gasnett_getenv_int_withdefault(const char *_name, int64_t _default, uint64_t _unit_bytes);
double gasnett_getenv_dbl_withdefault(const char *_name, double _default);
void gasnett_setenv(const char *_name, const char *_value);
void gasnett_unsetenv(const char *_name);
#define gasnett_verboseenv() 0
int64_t gasnett_parse_int(const char *_text, uint64_t _unit_bytes);
char *gasnett_format_number(int64_t _value, char *_buffer, size_t _size, int _is_size);

/* Bytes */

AMRING_INLINE uint64_t gasnett_checksum(const void *_data, int _size) {
    uint64_t _sum = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (int _i = 0; _i < _size; _i++) _sum = (_sum ^ ((const uint8_t *)_data)[_i]) * UINT64_C(0x100000001b3);
    return _sum;
}
AMRING_INLINE size_t gasnett_count0s(const void *_data, size_t _size) {
    size_t _zeros = 0;
    for (size_t _i = 0; _i < _size; _i++) _zeros += !((const uint8_t *)_data)[_i];
    return _zeros;
}
AMRING_INLINE size_t gasnett_count0s_copy(void *_to, const void *_from, size_t _size) {
    return gasnett_count0s(memcpy(_to, _from, _size), _size);
}
AMRING_INLINE int gasnett_count0s_uint32_t(uint32_t _word) { return (int)gasnett_count0s(&_word, sizeof _word); }
AMRING_INLINE int gasnett_count0s_uint64_t(uint64_t _word) { return (int)gasnett_count0s(&_word, sizeof _word); }
AMRING_INLINE int gasnett_count0s_uintptr_t(uintptr_t _word) { return (int)gasnett_count0s(&_word, sizeof _word); }

AMRING_END_C

#include "amring/tools_threads.h"

#endif
