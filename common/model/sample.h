/* All that is read at one tick: what the merge takes, and what a recording holds. */
#pragma once

#include "model/exits.h"
#include "model/reading.h"
#include "model/vm.h"

struct host_event_reading {
    char name[EVENT_NAME_SIZE];
    struct reading guest, host; /* in guest mode, and in the VMM and the host's kernel */
    bool is_default;            /* nobody asked for it */
    bool pmu_miscounts;         /* the host's PMU miscounted a known workload */
    bool is_unsplit;            /* the PMU cannot tell the modes apart, and `both` has their sum */
    struct reading both;
};

struct vcpu_times {
    uint32_t vcpu;
    uint64_t run_ns, wait_ns; /* or UNMEASURED */
};

/* A VM from outside, cumulative since the collector attached to it. Each figure may be UNMEASURED. */
struct host_reading {

#define HOST_FIGURE FIGURE_FIELD
#include "model/figures.def"
    VEC(struct host_event_reading) events;
    VEC(struct vcpu_times) by_vcpu; /* empty unless asked for */
    union {
        struct list lists[HOST_LIST_COUNT];
        struct {
#define HOST_LIST LIST_FIELD
#include "model/lists.def"
        };
    };
};

/* The pointers are borrowed for the call that is given the sample. */
struct vm_sample {
    struct vm_identity vm;
    enum agent_status agent;
    struct vpmu_state vpmu;
    const struct guest_reading *guest; /* NULL when none has come since the last tick */
    const struct host_reading *host;   /* NULL without a host side */
    const struct exits *exits;         /* NULL when they are not measured */
};

/* A VM that is not in a sample has gone. One whose pid changes has restarted, and counts from a new baseline.
 */
struct sample {
    uint64_t wall_ns;    /* the host's wall clock */
    uint64_t elapsed_ns; /* since the first sample, by the host's CLOCK_MONOTONIC */
    VEC(struct vm_sample) vms;
};
