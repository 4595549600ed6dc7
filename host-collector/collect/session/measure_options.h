/* What a session measures, in which VMs, and for how long. All zeroes is an empty set of options. */
#pragma once

#include "collect/agents/vm_filter.h"
#include "model/exits.h"

struct measure_options {
    struct vm_filter filter;
    struct watch watch;
    bool overhead_given;
    event_spec_vec host_events;
    bool host_events_given;
    enum exits_mode exits;
    bool exits_given;
    bool per_vcpu, attribute_exits, attribute_steal;
    event_spec_vec required;
    uint64_t interval_ns;
    bool interval_given;
    uint64_t duration_ns; /* 0 for no end */
    char **command;       /* borrowed; or NULL */
};

void measure_options_deinit(struct measure_options *measure);
