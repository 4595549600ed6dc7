/* Takes one sample of the guest's waits, with the names that they need. It blocks: keep it off the loop. */
#pragma once

#include "model/watch.h"
#include "waits/functions.h"
#include "waits/judge.h"
#include "waits/link_addresses.h"
#include "waits/probe.h"

/* A group that no longer points into its listing. */
struct sampled_wait {
    struct wait_group group;
    uint64_t mac; /* of a call's address, or 0 */
    uint32_t holder_tid;
    char holder_name[16];
    enum activity holder_activity;
    bool has_stack; /* it was one of those whose stacks were taken */
    struct function_names names;
    char holder_function[ROW_NAME_SIZE];
};

typedef VEC(struct sampled_wait) sampled_wait_vec;

/* Set `detail` and `with_stacks`, and zero the rest. */
struct wait_sampling {
    enum wait_detail detail;
    bool with_stacks;
    struct map wanted; /* the pids whose functions are of interest */

    struct wait_probe *probe;
    struct function_namer *namer;
    uint64_t namer_used_ns;
    struct link_addresses link_addresses;
    wait_group_vec groups;
    struct map were_running; /* pids, at the last sample */
    size_t turn;
};

void wait_sampling_deinit(struct wait_sampling *sampling);
/* Replaces `waits`. It fails for good if the program cannot be loaded, which the first call does. */
int wait_sampling_take(struct wait_sampling *sampling, sampled_wait_vec *waits, struct error *error);
