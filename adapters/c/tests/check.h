/* Assertions, and bytes whose origin can be checked. */
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) expect(!!(condition), 1, #condition, __FILE__, __LINE__)
#define EQUAL(actual, wanted) expect((long long)(actual), (long long)(wanted), #actual, __FILE__, __LINE__)

static inline void expect(long long actual, long long wanted, const char *text, const char *file, int line) {
    if (actual == wanted) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, text, actual, wanted);
    abort();
}

static inline char pattern(size_t seed, size_t place) { return (char)(seed * 37 + place * 11 + (place >> 8) + 1); }

static inline void fill(void *bytes, size_t len, size_t seed) {
    for (size_t i = 0; i < len; i++) ((char *)bytes)[i] = pattern(seed, i);
}

static inline int holds(const void *bytes, size_t len, size_t seed) {
    for (size_t i = 0; i < len; i++)
        if (((const char *)bytes)[i] != pattern(seed, i)) return 0;
    return 1;
}

/* The runner counts these lines, so a rank that is ended early fails the test. */
static inline int passed(unsigned rank) {
    printf("rank %u passed\n", rank);
    return 0;
}
