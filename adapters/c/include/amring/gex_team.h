/* Part of gasnetex.h: teams and barriers. */
AMRING_BEGIN_C

size_t gex_TM_Split(gex_TM_t *_new, gex_TM_t _parent, int _color, int _key, void *_scratch, size_t _scratch_size,
                    gex_Flags_t);
size_t gex_TM_Create(gex_TM_t *_new, size_t _new_count, gex_TM_t _parent, gex_EP_Location_t *_members,
                     size_t _member_count, gex_Addr_t *_scratch, size_t _scratch_size, gex_Flags_t);
int gex_TM_Destroy(gex_TM_t, gex_Memvec_t *_scratch, gex_Flags_t);
gex_TM_t gex_TM_Pair(gex_EP_t _local, gex_EP_Index_t _remote);

gex_Flags_t gex_TM_QueryFlags(gex_TM_t);
gex_Rank_t gex_TM_QueryRank(gex_TM_t);
gex_Rank_t gex_TM_QuerySize(gex_TM_t);
AMRING_GEX_CONSTANT(gex_Client_t, gex_TM_QueryClient, gex_TM_t, amring_gex_client())
AMRING_GEX_CONSTANT(gex_EP_t, gex_TM_QueryEP, gex_TM_t, amring_gex_endpoint())

void *amring_gex_team_object(const char *_call, gex_TM_t);
AMRING_GEX_CDATA(TM, amring_gex_team_object(__func__, _handle))

gex_Rank_t gex_TM_TranslateRankToJobrank(gex_TM_t, gex_Rank_t);
gex_Rank_t gex_TM_TranslateJobrankToRank(gex_TM_t, gex_Rank_t);
AMRING_INLINE gex_EP_Location_t gex_TM_TranslateRankToEP(gex_TM_t _tm, gex_Rank_t _rank, gex_Flags_t _flags) {
    gex_EP_Location_t _location = {gex_TM_TranslateRankToJobrank(_tm, _rank), 0};
    (void)_flags;
    return _location;
}

AMRING_FAST gex_Event_t gex_Coll_BarrierNB(gex_TM_t, gex_Flags_t);
#define gex_Coll_BarrierBlocking(tm, flags) gex_Event_Wait(gex_Coll_BarrierNB(tm, flags))

#define GASNET_BARRIERFLAG_ANONYMOUS 1
#define GASNET_BARRIERFLAG_MISMATCH 2
#define GASNET_BARRIERFLAG_UNNAMED 9

void gasnet_barrier_notify(int _name, int _flags);
int gasnet_barrier_wait(int _name, int _flags);
int gasnet_barrier_try(int _name, int _flags);
int gasnet_barrier_result(int *_name);
AMRING_INLINE int gasnet_barrier(int _name, int _flags) {
    gasnet_barrier_notify(_name, _flags);
    return gasnet_barrier_wait(_name, _flags);
}

AMRING_END_C
