/* The minimal image in C: it greets the host, and echoes until the host leaves. It also checks that bad
 * calls are refused. Its status is zero, or the line of the check that failed. */
#include <amring_nic.h>

#define CHECK(call, expected) \
    if ((call) != (expected)) board_exit(__LINE__)

enum { HELLO, ECHO, ECHOED, HANDLERS_MAX, PAYLOAD_BYTES_MAX = 256, BUDGET = 16 };

extern char window_start[], window_end[];
_Noreturn void board_exit(int status);

static char memory[AMRING_NIC_MEMORY_BYTES(HANDLERS_MAX, PAYLOAD_BYTES_MAX)];
static amring_nic *nic;

static void write_back(void *count, void *start, size_t bytes) {
    CHECK((char *)start >= window_start && (char *)start + bytes <= window_end, 1);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    ++*(unsigned *)count;
}

static void echo(void *count, const amring_nic_message *request, amring_nic_token *token) {
    CHECK(request->argument_count, 1);
    uint32_t next = request->arguments[0] + 1;
    amring_nic_message reply = {ECHOED, &next, 1, request->payload, PAYLOAD_BYTES_MAX + 1};
    CHECK(amring_nic_reply(token, &reply), AMRING_NIC_TOO_LARGE);
    reply.payload_bytes = request->payload_bytes;
    CHECK(amring_nic_reply(token, &reply), AMRING_NIC_OK);

    CHECK(amring_nic_reply(token, &reply), AMRING_NIC_INVALID);
    CHECK(amring_nic_request(nic, &reply), AMRING_NIC_INVALID);
    ++*(unsigned *)count;
}

int main(void) {
    static unsigned write_backs, echoes;
    amring_nic_config config = {
        .window = window_start,
        .window_bytes = (size_t)(window_end - window_start),
        .ring_bytes = 64 << 10,
        .payload_bytes_max = PAYLOAD_BYTES_MAX,
        .handlers_max = HANDLERS_MAX,
        .context = &write_backs,
        .write_back = write_back,
    };
    CHECK(amring_nic_open(&nic, memory, 64, &config), AMRING_NIC_EXHAUSTED);
    CHECK(amring_nic_open(&nic, memory, sizeof memory, NULL), AMRING_NIC_INVALID);
    CHECK(amring_nic_open(&nic, memory, sizeof memory, &config), AMRING_NIC_OK);
    CHECK(amring_nic_register(nic, HANDLERS_MAX, echo, NULL), AMRING_NIC_EXHAUSTED);
    CHECK(amring_nic_register(nic, ECHO, echo, &echoes), AMRING_NIC_OK);

    const uint32_t limit = PAYLOAD_BYTES_MAX;
    const amring_nic_message hello = {HELLO, &limit, 1, NULL, 0};
    int result;
    while ((result = amring_nic_request(nic, &hello)) == AMRING_NIC_FULL) amring_nic_poll(nic, BUDGET);
    CHECK(result, AMRING_NIC_OK);
    do {
        unsigned before = echoes;
        result = amring_nic_poll(nic, BUDGET);
        CHECK(echoes - before <= BUDGET, 1);
    } while (result >= 0);
    CHECK(result, AMRING_NIC_LOST);
    CHECK(write_backs > echoes, 1);
    CHECK(amring_nic_close(nic), AMRING_NIC_OK);
    CHECK(amring_nic_poll(nic, BUDGET), AMRING_NIC_INVALID);
    return 0;
}
