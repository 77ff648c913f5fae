/* What all of amring's headers share. Clients do not include this one. */
#ifndef AMRING_BASE_H
#define AMRING_BASE_H

#include <inttypes.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#ifdef __cplusplus
#define AMRING_BEGIN_C extern "C" {
#define AMRING_END_C }
#else
#define AMRING_BEGIN_C
#define AMRING_END_C
#endif

#define AMRING_INLINE static __inline__ __attribute__((__unused__))
#define AMRING_NORETURN __attribute__((__noreturn__))

/* For calls of a few nanoseconds, which a jump through the linker's table would show in. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCOMPILER) && !defined(__CUDACC__) && __GNUC__ >= 6
#define AMRING_FAST __attribute__((__noplt__))
#else
#define AMRING_FAST
#endif

#define AMRING_PASTE_(a, b) a##b
#define AMRING_PASTE(a, b) AMRING_PASTE_(a, b)
#define AMRING_STRING_(x) #x
#define AMRING_STRING(x) AMRING_STRING_(x)

/* A family of functions, one for each number of handler arguments, is a macro that this applies. */
#define AMRING_FOR_EACH_COUNT(m) \
    m(0) m(1) m(2) m(3) m(4) m(5) m(6) m(7) m(8) m(9) m(10) m(11) m(12) m(13) m(14) m(15) m(16)

#define AMRING_LIST_0(f)
#define AMRING_LIST_1(f) AMRING_LIST_0(f) f(0)
#define AMRING_LIST_2(f) AMRING_LIST_1(f) f(1)
#define AMRING_LIST_3(f) AMRING_LIST_2(f) f(2)
#define AMRING_LIST_4(f) AMRING_LIST_3(f) f(3)
#define AMRING_LIST_5(f) AMRING_LIST_4(f) f(4)
#define AMRING_LIST_6(f) AMRING_LIST_5(f) f(5)
#define AMRING_LIST_7(f) AMRING_LIST_6(f) f(6)
#define AMRING_LIST_8(f) AMRING_LIST_7(f) f(7)
#define AMRING_LIST_9(f) AMRING_LIST_8(f) f(8)
#define AMRING_LIST_10(f) AMRING_LIST_9(f) f(9)
#define AMRING_LIST_11(f) AMRING_LIST_10(f) f(10)
#define AMRING_LIST_12(f) AMRING_LIST_11(f) f(11)
#define AMRING_LIST_13(f) AMRING_LIST_12(f) f(12)
#define AMRING_LIST_14(f) AMRING_LIST_13(f) f(13)
#define AMRING_LIST_15(f) AMRING_LIST_14(f) f(14)
#define AMRING_LIST_16(f) AMRING_LIST_15(f) f(15)

#define AMRING_PARAMETER(i) , int32_t _a##i
#define AMRING_ARGUMENT(i) , _a##i
#define AMRING_STORE(i) _words[i] = _a##i;

/* Declare n handler arguments, pass them on singly, put them in an array, and pass that with its length. */
#define AMRING_PARAMETERS(n) AMRING_LIST_##n(AMRING_PARAMETER)
#define AMRING_ARGUMENTS(n) AMRING_LIST_##n(AMRING_ARGUMENT)
#define AMRING_PACK(n) int32_t _words[n ? n : 1]; AMRING_LIST_##n(AMRING_STORE)
#define AMRING_PACKED(n) (n ? _words : (int32_t *)0), n

AMRING_BEGIN_C

/* A handler of any type. */
#ifndef __cplusplus
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#endif
typedef void (*amring_function_t)();
#ifndef __cplusplus
#pragma GCC diagnostic pop
#endif

/* Prints a line that names the rank and the call, and ends the job with status 1. */
AMRING_NORETURN void amring_fail(const char *_call, const char *_message);

#define AMRING_DEFINE_FATAL(name) \
    __attribute__((__noreturn__, __format__(__printf__, 1, 2))) \
    AMRING_INLINE void name(const char *_format, ...) { \
        char _message[1024]; \
        va_list _values; \
        va_start(_values, _format); \
        vsnprintf(_message, sizeof _message, _format, _values); \
        va_end(_values); \
        amring_fail("FATAL ERROR", _message); \
    }

AMRING_END_C

#endif
