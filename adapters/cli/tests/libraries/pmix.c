/* A PMIx client of one rank, whose first fence reports LOST to the handler that was registered for that code. */
#include <stdlib.h>

typedef void (*handler_t)(size_t, int, void *, void *, size_t, void *, size_t, void *, void *);
static handler_t on_loss;

int PMIx_Init(void) { return 0; }
int PMIx_Initialized(void) { return 0; }
int PMIx_Put(void) { return 0; }
int PMIx_Commit(void) { return 0; }
int PMIx_Abort(void) { return 0; }
int PMIx_Finalize(void) { return 0; }
const char *PMIx_Error_string(void) { return "unreachable"; }

/* Only the job's size is asked for: a 32-bit number, of type 14. */
int PMIx_Get(void *process, const char *key, void *info, size_t count, size_t **value) {
    (void)process, (void)key, (void)info, (void)count;
    *value = calloc(4, sizeof(size_t));
    (*value)[0] = 14, (*value)[1] = 1;
    return 0;
}

int PMIx_Register_event_handler(int *codes, size_t count, void *info, size_t infos, handler_t handler) {
    (void)info, (void)infos;
    for (size_t i = 0; i < count; i++)
        if (codes[i] == LOST) on_loss = handler;
    return 0;
}

int PMIx_Fence(void) {
    if (on_loss) on_loss(0, LOST, NULL, NULL, 0, NULL, 0, NULL, NULL);
    return -25;
}
