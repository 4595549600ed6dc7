/* From context switches to a timeline of bounded size. It does no I/O. */
#pragma once

#include "model/timeline.h"

/* Not a task: what ran is not known. */
#define SPANS_NO_PID UINT32_MAX

struct spans_cpu {
    uint32_t pid; /* what runs now, or SPANS_NO_PID */
    bool has_gap; /* switches are missing since its last span */
};

/* Set the first two fields, and zero the rest. */
struct spans {
    /* Gives a pid's owner, and adds to the timeline's targets what that needs. */
    uint32_t (*owner_of)(void *context, uint32_t pid, struct timeline *timeline);
    void *context;

    struct timeline timeline;
    VEC(struct spans_cpu) cpus; /* in the order of the timeline's */
    size_t count;
};

void spans_deinit(struct spans *spans);
/* CPUs come by rising number, and are then named by their index. */
void spans_add_cpu(struct spans *spans, uint32_t cpu, uint64_t start_ns);

void spans_switch(struct spans *spans, size_t index, uint64_t time_ns, uint32_t from_pid, uint32_t to_pid);
void spans_gap(struct spans *spans, size_t index);

/* Brings the timeline up to `now_ns`; once it has been sent, spans_restart begins the next at its end. */
void spans_finish(struct spans *spans, uint64_t now_ns);
void spans_restart(struct spans *spans);
