/* Finds the spans of a run in which a cause was a problem. Its size does not depend on the run's length. */
#pragma once

#include "analysis/causes/answer.h"

enum {
    EPISODES_MAX = 64 /* of one VM; those that cost most are kept */
};

struct episode {
    uint64_t from_ns, to_ns; /* by the host's wall clock */
    uint64_t span_ns;
    char target[TARGET_NAME_SIZE]; /* empty for the VM */
    struct cause cause;            /* over that span */
};

typedef VEC(struct episode) episode_vec;

struct episodes;

struct episodes *episodes_create(void);
void episodes_destroy(struct episodes *episodes);
void episodes_add(struct episodes *episodes, const struct snapshot *interval);

/* Ends those of a VM, and gives them in the order of time. Those of a cause that lasted the whole run are
 * left out. They are valid until episodes_destroy, and a later call gives the same ones. */
const episode_vec *episodes_finish(struct episodes *episodes, const struct vm_snapshot *total);
