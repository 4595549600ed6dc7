/* From the kernel's records to batches of samples: whose each one is, and which files its frames are in. */
#pragma once

#include "profile/process_maps.h"
#include "profile/sampler.h"
#include "select/selection.h"

struct arrival {
    pid_t pid;
    size_t target;
    uint64_t since_ns;
};

struct intake {
    struct sampler sampler;
    struct spaces spaces;
    struct selection *selection;  /* borrowed; its targets are the selectors, one each */
    VEC(struct arrival) arrivals; /* members that have not been looked at yet */
    /* Those that became members since the last read by an exec or a new name: older samples are not theirs.
     */
    VEC(struct arrival) converts;
    size_t chain_max;

    struct batch batch;
    struct profile_flaws flaws;
    struct target_set denied; /* those with a process that could not be sampled */
    profile_note_vec *notes;
    bool doubtful, told_of_attaching, told_of_limit;
};

/* The notes are borrowed. Nothing is sampled before intake_start. */
void intake_init(struct intake *intake, bool inherit, profile_note_vec *notes);
void intake_deinit(struct intake *intake);

/* Once the selection is ready. */
int intake_start(struct intake *intake, const struct sampling *sampling, struct selection *selection,
                 struct error *error);
/* A process has joined a target; `inherited` if that is for its parent's sake. */
void intake_arrive(struct intake *intake, size_t target, const struct tracked_process *process,
                   bool inherited);
/* Adds what the rings hold to `batch`. */
void intake_read(struct intake *intake);
