/* Turns context switches into a timeline of bounded size. It does no I/O. */
#pragma once

#include "model/timeline.h"

/* It is unknown which task ran. */
#define SPANS_NO_PID UINT32_MAX

struct spans_cpu {
    uint32_t pid; /* what runs now, or SPANS_NO_PID */
    bool has_gap; /* switches are missing since its last span */
};

/* Set the first two fields, and zero the rest. */
struct spans {
    /* Returns a pid's owner, adding its target to the timeline's targets if necessary. */
    uint32_t (*owner_of)(void *context, uint32_t pid, struct timeline *timeline);
    void *context;

    struct timeline timeline;
    VEC(struct spans_cpu) cpus; /* in the order of the timeline's */
    size_t count;
};

void spans_deinit(struct spans *spans);
/* Add CPUs in ascending order. The other functions refer to them by index. */
void spans_add_cpu(struct spans *spans, uint32_t cpu, uint64_t start_ns);

void spans_switch(struct spans *spans, size_t index, uint64_t time_ns, uint32_t from_pid, uint32_t to_pid);
void spans_gap(struct spans *spans, size_t index);

/* Extends the timeline to `now_ns`. After it has been sent, spans_restart starts the next one there. */
void spans_finish(struct spans *spans, uint64_t now_ns);
void spans_restart(struct spans *spans);
