/* Part of gasnet_tools.h: fences, atomics, locks and thread-local values. All are real in every mode. */

#define gasnett_compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define gasnett_local_rmb() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#define gasnett_local_wmb() __atomic_thread_fence(__ATOMIC_RELEASE)
#define gasnett_local_mb() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define gasnett_weak_rmb gasnett_local_rmb
#define gasnett_weak_wmb gasnett_local_wmb
#define gasnett_weak_mb gasnett_local_mb
#if defined(__x86_64__)
#define gasnett_spinloop_hint __builtin_ia32_pause
#else
#define gasnett_spinloop_hint gasnett_compiler_fence
#endif

#define GASNETT_ATOMIC_NONE 0
#define GASNETT_ATOMIC_RMB_PRE 0x01
#define GASNETT_ATOMIC_WMB_PRE 0x02
#define GASNETT_ATOMIC_RMB_POST 0x04
#define GASNETT_ATOMIC_WMB_POST 0x08
#define GASNETT_ATOMIC_RMB_POST_IF_TRUE 0x10
#define GASNETT_ATOMIC_RMB_POST_IF_FALSE 0x20
#define GASNETT_ATOMIC_MB_PRE (GASNETT_ATOMIC_RMB_PRE | GASNETT_ATOMIC_WMB_PRE)
#define GASNETT_ATOMIC_MB_POST (GASNETT_ATOMIC_RMB_POST | GASNETT_ATOMIC_WMB_POST)
#define GASNETT_ATOMIC_REL GASNETT_ATOMIC_WMB_PRE
#define GASNETT_ATOMIC_ACQ GASNETT_ATOMIC_RMB_POST
#define GASNETT_ATOMIC_ACQ_IF_TRUE GASNETT_ATOMIC_RMB_POST_IF_TRUE
#define GASNETT_ATOMIC_ACQ_IF_FALSE GASNETT_ATOMIC_RMB_POST_IF_FALSE

#define GASNETT_HAVE_ATOMIC_CAS 1
#define GASNETT_HAVE_ATOMIC_ADD_SUB 1
#define GASNETT_HAVE_STRONGATOMIC_CAS 1
#define GASNETT_HAVE_STRONGATOMIC_ADD_SUB 1

typedef uint32_t gasnett_atomic_val_t;
typedef int32_t gasnett_atomic_sval_t;
#define GASNETT_ATOMIC_MAX UINT32_MAX
#define GASNETT_ATOMIC_SIGNED_MIN INT32_MIN
#define GASNETT_ATOMIC_SIGNED_MAX INT32_MAX
#define gasnett_atomic_signed(value) ((gasnett_atomic_sval_t)(value))

/* The fence that `_flags` asks for on one side of an access, where `_full` is that side's two bits. */
AMRING_INLINE void amring_fence(int _flags, int _full) {
    if ((_flags & _full) == _full) gasnett_local_mb();
    else if (_flags & _full) __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

/* An update is sequentially consistent, whatever its flags. */
#define AMRING_UPDATE(result, name, expression, ...) \
    AMRING_INLINE result name(__VA_ARGS__, int _flags) { \
        (void)_flags; \
        return expression; \
    }
#define AMRING_ATOMICS(name, word) \
    typedef struct { \
        word _word; \
    } name##_t; \
    AMRING_INLINE word name##_read(name##_t *_atomic, int _flags) { \
        amring_fence(_flags, GASNETT_ATOMIC_MB_PRE); \
        const word _value = __atomic_load_n(&_atomic->_word, __ATOMIC_RELAXED); \
        amring_fence(_flags, GASNETT_ATOMIC_MB_POST); \
        return _value; \
    } \
    AMRING_INLINE void name##_set(name##_t *_atomic, word _value, int _flags) { \
        amring_fence(_flags, GASNETT_ATOMIC_MB_PRE); \
        __atomic_store_n(&_atomic->_word, _value, __ATOMIC_RELAXED); \
        amring_fence(_flags, GASNETT_ATOMIC_MB_POST); \
    } \
    AMRING_UPDATE(word, name##_add, __sync_add_and_fetch(&_atomic->_word, _value), name##_t *_atomic, word _value) \
    AMRING_UPDATE(word, name##_subtract, __sync_sub_and_fetch(&_atomic->_word, _value), name##_t *_atomic, \
                  word _value) \
    AMRING_UPDATE(word, name##_swap, __atomic_exchange_n(&_atomic->_word, _value, __ATOMIC_SEQ_CST), \
                  name##_t *_atomic, word _value) \
    AMRING_UPDATE(int, name##_compare_and_swap, __sync_bool_compare_and_swap(&_atomic->_word, _old, _value), \
                  name##_t *_atomic, word _old, word _value) \
    AMRING_UPDATE(int, name##_decrement_and_test, !name##_subtract(_atomic, 1, 0), name##_t *_atomic) \
    AMRING_INLINE void name##_increment(name##_t *_atomic, int _flags) { name##_add(_atomic, 1, _flags); } \
    AMRING_INLINE void name##_decrement(name##_t *_atomic, int _flags) { name##_subtract(_atomic, 1, _flags); }

AMRING_ATOMICS(gasnett_atomic, uint32_t)
AMRING_ATOMICS(gasnett_atomic32, uint32_t)
AMRING_ATOMICS(gasnett_atomic64, uint64_t)
AMRING_ATOMICS(gasnett_strongatomic, uint32_t)
AMRING_ATOMICS(gasnett_strongatomic32, uint32_t)
AMRING_ATOMICS(gasnett_strongatomic64, uint64_t)
#define gasnett_atomic_init(value) {(uint32_t)(value)}
#define gasnett_atomic32_init gasnett_atomic_init
#define gasnett_atomic64_init(value) {(uint64_t)(value)}
#define gasnett_strongatomic_init gasnett_atomic_init
#define gasnett_strongatomic32_init gasnett_atomic32_init
#define gasnett_strongatomic64_init gasnett_atomic64_init

typedef pthread_mutex_t gasnett_mutex_t;
#define GASNETT_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define gasnett_mutex_init(mutex) ((void)pthread_mutex_init(mutex, NULL))
#define gasnett_mutex_destroy pthread_mutex_destroy
#define gasnett_mutex_destroy_ignoreerr pthread_mutex_destroy
#define gasnett_mutex_lock pthread_mutex_lock
#define gasnett_mutex_trylock pthread_mutex_trylock
#define gasnett_mutex_unlock pthread_mutex_unlock
/* As in a GASNet that was configured without debugging. */
#define gasnett_mutex_assertlocked(mutex) ((void)0)
#define gasnett_mutex_assertunlocked(mutex) ((void)0)

typedef pthread_cond_t gasnett_cond_t;
#define GASNETT_COND_INITIALIZER PTHREAD_COND_INITIALIZER
#define gasnett_cond_init(condition) ((void)pthread_cond_init(condition, NULL))
#define gasnett_cond_destroy pthread_cond_destroy
#define gasnett_cond_wait pthread_cond_wait
#define gasnett_cond_signal pthread_cond_signal
#define gasnett_cond_broadcast pthread_cond_broadcast

/* Strict C99 hides these. */
#ifdef PTHREAD_RWLOCK_INITIALIZER
typedef pthread_rwlock_t gasnett_rwlock_t;
#define GASNETT_RWLOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#define gasnett_rwlock_init(lock) ((void)pthread_rwlock_init(lock, NULL))
#define gasnett_rwlock_destroy pthread_rwlock_destroy
#define gasnett_rwlock_rdlock pthread_rwlock_rdlock
#define gasnett_rwlock_wrlock pthread_rwlock_wrlock
#define gasnett_rwlock_tryrdlock pthread_rwlock_tryrdlock
#define gasnett_rwlock_trywrlock pthread_rwlock_trywrlock
#define gasnett_rwlock_unlock pthread_rwlock_unlock
#endif

#define GASNETT_THREADKEY_DECLARE(key) extern __thread void *amring_key_##key
#define GASNETT_THREADKEY_DEFINE(key) __thread void *amring_key_##key = NULL
#define gasnett_threadkey_init(key) ((void)0)
#define gasnett_threadkey_get(key) (amring_key_##key)
#define gasnett_threadkey_set(key, value) ((void)(amring_key_##key = (value)))
#define gasnett_threadkey_get_noinit gasnett_threadkey_get
#define gasnett_threadkey_set_noinit gasnett_threadkey_set
