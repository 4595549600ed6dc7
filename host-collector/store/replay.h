/* Runs a recording or a history, or a span of one, through the merge. */
#pragma once

#include "analysis/snapshot.h"
#include "store/moment.h"
#include "store/recording.h"

/* The part of one file that lies in the span. */
struct replay_part {
    char *path;
    struct recording *recording; /* a history's is open only while it is read */
    struct recording_tick first, last;
    uint64_t shift_ns; /* from its elapsed times to the replay's, modulo 2^64 */
    bool continues;    /* its first sample is the last one of the part before */
    bool is_damaged;   /* and the user has been told */
};

struct replay {
    /* Each may be left as zeroes, for all. The intervals are those whose middle lies in the span. */
    VEC(const char *) vms; /* as --vm takes them; borrowed */
    struct moment from, to;
    struct moment at; /* in place of those two: the five minutes around it */

    /* Set by replay_open. */
    const char *path; /* borrowed */
    bool is_history;
    struct about about;
    vm_identity_vec known_vms;
    VEC(struct replay_part) parts;
    struct recording_tick first, last; /* the baseline and the end; their numbers differ by the intervals */
    wall_span_vec gaps;                /* of a history: where it has no data */
    char caveat[256];                  /* of a recording that did not end well; or empty */
};

/* Fails, as wrong usage, if --from is plainly not before --to. */
int replay_check_span(const struct replay *replay, struct error *error);
/*
 * Opens a file or a history's folder, finds the span, and tells the user what is amiss with it. It fails if
 * there is no interval.
 */
int replay_open(struct replay *replay, const char *path, struct error *error);
void replay_deinit(struct replay *replay);

bool replay_has_chosen(const struct replay *replay, const struct vm_identity *vm);
/* Checks the choice of VMs: fails as vm_search_finish does. */
int replay_check_vms(const struct replay *replay, struct error *error);

/* Each function may be NULL, and ends the replay with -1. */
struct replay_hook {
    /* Gets each interval and when it ends. A gap is an interval with no VM. */
    int (*interval)(void *context, const struct snapshot *interval, uint64_t elapsed_ns, struct error *error);
    void *context;
    /* Gets each sample, with one that has no VM wherever the readings start anew. */
    int (*sample)(void *context, const struct sample *sample, struct error *error);
    bool wants_all_vms;
};

/* Fills the empty `totals`, unless that is NULL. */
int replay_run(struct replay *replay, struct replay_hook hook, struct snapshot *totals, struct error *error);

/* "2026-12-25T09:00:00.000Z to 2026-12-25T09:01:00.000Z (60.0 s, 60 intervals)". */
void replay_describe_span(const struct replay *replay, char *text, size_t size);
