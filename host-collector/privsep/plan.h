/*
 * What the broker may do for one command. It is written before the fork, so the main process cannot change
 * the broker's copy afterwards: it can only refer to the plan's entries by number.
 */
#pragma once

#include "base/output_file.h"
#include "history/folder.h"
#include "io/address.h"
#include "model/exits.h"
#include "model/facts.h"
#include "perf/event.h"
#include "privsep/requests.h"

struct host_event {
    char name[EVENT_NAME_SIZE];
    struct perf_encoding encoding;
    bool is_default; /* nobody asked for it */
    int refusal;     /* an errno value if it could not be encoded for lack of a privilege, else 0 */
};

/* All zeroes allows nothing. The pointers are borrowed. */
struct broker_plan {
    bool allows[REQUEST_KIND_COUNT];

    VEC(struct address) addresses;
    VEC(struct host_event) host_events;
    struct probe_request host_probe;
    size_t ring_sizes[TAP_KIND_COUNT]; /* in bytes, for each CPU; 0 for a tap that is not allowed */
    enum exits_mode exits_mode;
    const char *config_path;
    size_t config_size_max;
    struct output_file *output; /* the broker discards it at the end, unless it has been published */
    const struct history_folder *history;
    pid_t command;
};

static inline void broker_plan_deinit(struct broker_plan *plan)
{
    VEC_FREE(&plan->addresses);
    VEC_FREE(&plan->host_events);
}

static inline void broker_plan_allow_tap(struct broker_plan *plan, enum tap_kind kind, size_t ring_size)
{
    plan->allows[REQUEST_READ_TAP_FORMAT] = plan->allows[REQUEST_OPEN_TAP] = true;
    plan->ring_sizes[kind] = ring_size;
}
