/* amring for C firmware: active messages to and from one host, through a shared window.
 * Link libamring_nic.a. It has no globals, never blocks, and imports only the mem* functions.
 * One core at a time uses an amring_nic. */
#ifndef AMRING_NIC_H
#define AMRING_NIC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Calls return one of these. After an error, nothing was sent. */
enum {
    AMRING_NIC_OK = 0,
    AMRING_NIC_FULL = -1,      /* No room, or no host yet: poll, and try again. */
    AMRING_NIC_TOO_LARGE = -2, /* Over 16 arguments, over the payload limit, or rings over the window. */
    AMRING_NIC_LOST = -3,      /* The host has left. Open again for the next one. */
    AMRING_NIC_EXHAUSTED = -4, /* The memory is too small, or there is no such handler slot. */
    AMRING_NIC_INVALID = -5,   /* A null pointer, a bad size, or a call that is not allowed here. */
    AMRING_NIC_RETURNED = -6   /* From a poll: the host could not deliver an earlier message. */
};

typedef struct amring_nic amring_nic;
typedef struct amring_nic_token amring_nic_token;

typedef struct {
    void *window; /* At a multiple of 128. */
    size_t window_bytes;      /* At least 256 + 4 * ring_bytes. */
    size_t ring_bytes;        /* A power of two from 256. */
    size_t payload_bytes_max; /* From 16 to ring_bytes - 128. */
    size_t handlers_max;      /* Up to 256. */
    /* The hooks get this context, and may be null. Round their ranges outwards to cache lines. */
    void *context;
    void (*invalidate)(void *context, void *start, size_t bytes);
    void (*write_back)(void *context, void *start, size_t bytes);
    void (*ring_doorbell)(void *context);
} amring_nic_config;

typedef struct {
    uint8_t handler;
    const uint32_t *arguments;
    size_t argument_count;
    const void *payload; /* Null in a Short message. Otherwise it is a Medium one. */
    size_t payload_bytes;
} amring_nic_message;

/* The message and the token last until it returns. A reply's token is null. */
typedef void amring_nic_handler(void *context, const amring_nic_message *message, amring_nic_token *token);

/* Enough memory for an amring_nic whose handlers are each registered once. */
#define AMRING_NIC_MEMORY_BYTES(handlers_max, payload_bytes_max) \
    (4096 + 64 * (handlers_max) + 4 * (payload_bytes_max))

/* Sets up in `memory`, which is the library's until it is closed or opened again, and formats the window. */
int amring_nic_open(amring_nic **nic, void *memory, size_t memory_bytes, const amring_nic_config *config);

/* Takes requests and replies for one slot. */
int amring_nic_register(amring_nic *nic, uint8_t index, amring_nic_handler *handler, void *context);

/* Sends a request to the host. What the message points to is free again on return. */
int amring_nic_request(amring_nic *nic, const amring_nic_message *message);

/* Answers a request, once. There is always room. It is the only call that a handler may make. */
int amring_nic_reply(amring_nic_token *token, const amring_nic_message *message);

/* Handles at most `budget` messages. Returns how much happened, zero when idle, or an error. */
int amring_nic_poll(amring_nic *nic, size_t budget);

/* Tells the host that the firmware has stopped, and ends the amring_nic. */
int amring_nic_close(amring_nic *nic);

#ifdef __cplusplus
}
#endif

#endif
