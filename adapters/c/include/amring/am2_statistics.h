/* Part of amudp.h: statistics. Latencies are not measured, and byte counts are of payloads alone. */
#include <string.h>

AMRING_BEGIN_C

#define AMUDP_COLLECT_STATS 1
#define AMUDP_COLLECT_LATENCY_STATS 0

typedef uint64_t amx_tick_t;
typedef struct {
    uint64_t RequestsSent[amudp_NumCategories], RepliesSent[amudp_NumCategories];
    /* A packet holds messages of any kind, so every packet that was sent again counts as a Short request. */
    uint64_t RequestsRetransmitted[amudp_NumCategories], RepliesRetransmitted[amudp_NumCategories];
    uint64_t RepliesSquashed[amudp_NumCategories];
    uint64_t RequestsReceived[amudp_NumCategories], RepliesReceived[amudp_NumCategories];
    uint64_t ReturnedMessages, OutOfOrderRequests, OutOfOrderReplies;
    amx_tick_t RequestMinLatency, RequestMaxLatency, RequestSumLatency;
    uint64_t RequestDataBytesSent[amudp_NumCategories], ReplyDataBytesSent[amudp_NumCategories];
    uint64_t RequestTotalBytesSent[amudp_NumCategories], ReplyTotalBytesSent[amudp_NumCategories];
    uint64_t TotalBytesSent;
} amudp_stats_t;

static const amudp_stats_t AMUDP_initial_stats __attribute__((__unused__)) = {
    {0}, {0}, {0}, {0}, {0}, {0}, {0}, 0, 0, 0, ~(amx_tick_t)0, 0, 0, {0}, {0}, {0}, {0}, 0};

int AMUDP_GetEndpointStatistics(ep_t, amudp_stats_t *);
int AMUDP_ResetEndpointStatistics(ep_t);

AMRING_INLINE int AMUDP_AggregateStatistics(amudp_stats_t *_sum, const amudp_stats_t *_more) {
    uint64_t _sums[sizeof *_sum / sizeof(uint64_t)], _terms[sizeof *_sum / sizeof(uint64_t)];
    if (!_sum || !_more) return AM_ERR_BAD_ARG;
    const amudp_stats_t *_least = _sum->RequestMinLatency < _more->RequestMinLatency ? _sum : _more;
    const amudp_stats_t *_most = _sum->RequestMaxLatency > _more->RequestMaxLatency ? _sum : _more;
    const amx_tick_t _min = _least->RequestMinLatency, _max = _most->RequestMaxLatency;
    memcpy(_sums, _sum, sizeof _sums), memcpy(_terms, _more, sizeof _terms);
    for (size_t _i = 0; _i < sizeof _sums / sizeof *_sums; _i++) _sums[_i] += _terms[_i];
    memcpy(_sum, _sums, sizeof _sums);
    _sum->RequestMinLatency = _min, _sum->RequestMaxLatency = _max;
    return AM_OK;
}

/* Prints a table to `_file`, unless that is null. The text that it returns lasts until the next call. */
AMRING_INLINE const char *AMUDP_DumpStatistics(void *_file, const amudp_stats_t *_stats, int _is_global) {
    static char _text[1024];
    const uint64_t *const _rows[] = {_stats->RequestsSent,    _stats->RequestsReceived,     _stats->RepliesSent,
                                     _stats->RepliesReceived, _stats->RequestDataBytesSent, _stats->ReplyDataBytesSent};
    const char *const _names[] = {"requests sent",    "requests received",  "replies sent",
                                  "replies received", "request bytes sent", "reply bytes sent"};
    int _at = sprintf(_text, "%-20s %12s %12s %12s\n", _is_global ? "all endpoints" : "", "Short", "Medium", "Long");
    for (size_t _i = 0; _i < sizeof _rows / sizeof *_rows; _i++)
        _at += sprintf(_text + _at, "%-20s %12" PRIu64 " %12" PRIu64 " %12" PRIu64 "\n", _names[_i], _rows[_i][0],
                       _rows[_i][1], _rows[_i][2]);
    sprintf(_text + _at, "%" PRIu64 " packets sent again, %" PRIu64 " messages returned\n",
            _stats->RequestsRetransmitted[0], _stats->ReturnedMessages);
    if (_file) fputs(_text, (FILE *)_file);
    return _text;
}

AMRING_END_C
