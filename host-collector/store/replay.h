/* Runs a recording, or a part of it, through the merge. */
#pragma once

#include "analysis/snapshot.h"
#include "store/moment.h"
#include "store/recording.h"

struct replay {
    struct recording *recording;
    /* Each may be left as zeroes, for all. The intervals are those whose middle lies in the span. */
    VEC(const char *) vms; /* as --vm takes them; borrowed */
    struct moment from, to;

    /* Set by replay_plan: the baseline, and the end of the last interval. */
    struct recording_tick first, last;
};

bool replay_has_chosen(const struct replay *replay, const struct vm_identity *vm);
/* Checks the choice of VMs: fails as vm_search_finish does. */
int replay_check_vms(const struct replay *replay, struct error *error);
/* Finds the span. Fails if it has no interval. */
int replay_plan(struct replay *replay, struct error *error);

struct replay_hook {
    /* Gets each interval, even one with no VM, and when it ends; -1 ends the replay. It may be NULL. */
    int (*interval)(void *context, const struct snapshot *interval, uint64_t elapsed_ns, struct error *error);
    void *context;
};

/* Fills the empty `totals`, unless that is NULL. */
int replay_run(const struct replay *replay, struct replay_hook hook, struct snapshot *totals,
               struct error *error);

/* "2026-12-25T09:00:00.000Z to 2026-12-25T09:01:00.000Z (60.0 s, 60 intervals)". */
void replay_describe_span(const struct replay *replay, char *text, size_t size);

/* Fails, as wrong usage, if --from is plainly not before --to. */
int replay_check_span(const struct replay *replay, struct error *error);
