/* What holds a VM up: its problems over the whole run and in episodes, each told once. */
#pragma once

#include "analysis/merge/episodes.h"

/* One cause, over the whole run or in one episode, with all whom it hits. */
struct problem {
    struct cause cause;          /* of the one whom it costs most */
    const char *target;          /* that one's name; NULL for the VM */
    const struct episode *when;  /* NULL for the whole run */
    const struct episode *worst; /* if it is of the whole run and comes in several episodes; or NULL */
    size_t episodes;             /* how many of those there are, or how many like this one are not told */
    char others[CAUSE_SENTENCE_SIZE]; /* "nginx (~38%), php (40%)": the further targets that it hits */
};

/* It borrows from the total and from the episodes. */
struct verdict {
    const struct vm_snapshot *vm;
    const episode_vec *episodes;
    bool tells_all;
    VEC(struct problem) problems; /* the one that costs most first */
    double severity;              /* the largest share of the run that one of them takes */
};

/* Unless it `tells_all`, a cause that has many episodes is told once, or by its worst ones. */
void verdict_init(struct verdict *verdict, const struct vm_snapshot *total, const episode_vec *episodes,
                  bool tells_all);
void verdict_deinit(struct verdict *verdict);
/* A cause of the whole VM has an episode for each target that it hits. Whether this one stands for them. */
bool verdict_episode_leads(const episode_vec *episodes, const struct episode *episode);
/* For qsort: the VM that is held up most comes first. */
int verdict_worst_first(const void *left, const void *right);
