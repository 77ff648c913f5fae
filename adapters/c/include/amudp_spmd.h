/* AMUDP's SPMD calls on amring. A launcher starts the ranks, so every process is a worker. */
#ifndef __AMUDP_SPMD_H
#define __AMUDP_SPMD_H

#include "amudp.h"

AMRING_BEGIN_C

typedef int (*amudp_spawnfn_t)(int _count, int _argc, char **_argv, char **_environment);
typedef void (*amudp_exitcallback_t)(int _status);

int amring_am2_startup(int _depth, uint64_t *_job_id, eb_t *, ep_t *);
AMRING_INLINE int AMUDP_SPMDStartup(int *_argc, char ***_argv, int _count, int _depth, amudp_spawnfn_t _spawn,
                                    uint64_t *_job_id, eb_t *_eb, ep_t *_ep) {
    (void)_argc, (void)_argv, (void)_count, (void)_spawn;
    return amring_am2_startup(_depth, _job_id, _eb, _ep);
}
AMRING_INLINE int AMUDP_SPMDIsWorker(char **_argv) {
    (void)_argv;
    return 1;
}

int AMUDP_SPMDMyProc(void);
int AMUDP_SPMDNumProcs(void);
int AMUDP_SPMDBarrier(void);
int AMUDP_SPMDAllGather(const void *_from, void *_to, size_t _size);
/* Reads the environment that rank 0 had at start-up. */
const char *AMUDP_SPMDgetenvMaster(const char *_name);

int AMUDP_SPMDExit(int _status);
/* Where another rank ends the job, the callback runs on a thread of the library's. */
int AMUDP_SPMDSetExitCallback(amudp_exitcallback_t);
extern void (*AMUDP_SPMDkillmyprocess)(int _status);

#define AMX_SPMDStartup(argc, argv, depth, job_id, eb, ep) AMUDP_SPMDStartup(argc, argv, 0, depth, NULL, job_id, eb, ep)
#define AMX_SPMDIsWorker AMUDP_SPMDIsWorker
#define AMX_SPMDMyProc AMUDP_SPMDMyProc
#define AMX_SPMDNumProcs AMUDP_SPMDNumProcs
#define AMX_SPMDBarrier AMUDP_SPMDBarrier
#define AMX_SPMDAllGather AMUDP_SPMDAllGather
#define AMX_SPMDgetenvMaster AMUDP_SPMDgetenvMaster
#define AMX_SPMDExit AMUDP_SPMDExit
#define AMX_SPMDSetExitCallback AMUDP_SPMDSetExitCallback
#define AMX_SPMDkillmyprocess AMUDP_SPMDkillmyprocess

AMRING_END_C

#endif
