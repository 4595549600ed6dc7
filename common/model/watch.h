/* What a collector asks an agent to count. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "model/event_name.h"
#include "model/status.h"

enum {
    TARGET_NAME_SIZE = 256,
    SELECTOR_ARGUMENT_SIZE = 1024,
    UNIT_NAME_LENGTH_MAX = 255, /* systemd's */
    WATCH_EVENTS_MAX = 64,
    WATCH_TARGETS_MAX = 128, /* at one time, with those of --top */
    WATCH_TOP_MAX = 64,
    WATCH_DEFAULT_OVERHEAD_PPM = 20000,
};

#define WATCH_DEFAULT_EVENTS "task-clock,context-switches,page-faults,cycles,instructions"

struct event_spec {
    char name[EVENT_NAME_SIZE]; /* as typed; a group's modifiers are added to its members' */
    uint32_t group;             /* the same number for the members of one {group}; 0 outside any */
    /* What only the guest can tell. The collector fills these in when the agent has answered. */
    struct event_unit unit;
    bool is_for_other_cpu; /* it was encoded for the VM's CPU model, and the host has another */
};

typedef VEC(struct event_spec) event_spec_vec;

/* How closely the agent looks at what sleeping threads wait for. The wire holds these numbers. */
enum wait_detail {
    WAITS_OFF,
    WAITS_ON, /* it names functions only for a lock, and for a server that is behind */
    WAITS_WITH_HOT_FUNCTIONS,
};

struct selector {
    enum target_kind kind;
    bool only_peers; /* for TARGET_TOP: it takes only the processes for whose replies other targets wait */
    /*
     * As typed: a glob, pids with commas, a regular expression, a unit or a path; N for TARGET_TOP; empty for
     * TARGET_ALL. For TARGET_COMMAND, the pid of a process that waits to exec and is counted from that exec.
     */
    char argument[SELECTOR_ARGUMENT_SIZE];
    char name[TARGET_NAME_SIZE]; /* the target's; it stays on the host, and is empty in the agent */
};

struct watch {
    VEC(struct selector) selectors;
    event_spec_vec events;
    uint32_t metric_sets; /* those of -M (model/metric_sets.h); they stay on the host */
    bool no_inherit;
    bool children; /* a target also takes the descendants that exist at the start */
    bool per_process, per_thread;
    enum wait_detail waits;
    /* The share of the guest's busy time that the agent may add to context switches and wake-ups, in
     * millionths; 0 for no limit. */
    uint32_t overhead_ppm;
    /* If not 0, a pid means only a process that was there at this `time_ns` of an earlier reply. */
    uint64_t pids_as_of_ns;
};

/* The agent's answer, sent once it has attached to all that matches now. */
struct watch_reply {
    /* If the watch has patterns that the agent has expanded, the events that it counts; else empty. */
    event_spec_vec expanded;
    /* In the order of those events, or else of the watch's. */
    VEC(struct event_support {
        enum event_status status; /* EVENT_COUNTED if it opens; else not supported or denied */
        bool unknown;             /* the name means nothing in this guest */
        bool hardware;            /* it needs the vPMU */
        bool model_specific;      /* its encoding depends on the guest's CPU model */
        bool has_own_cause;       /* the verdict on the vPMU does not explain why it does not open */
        struct event_unit unit;
        char detail[384]; /* why it does not open, or empty */
    })
    events;
    uint64_t time_ns; /* the guest's CLOCK_MONOTONIC when it looked the pids up */
    /* For each selector that matches nothing now, the nearest things that exist. It may have fewer entries.
     */
    VEC(struct selector_hint { char nearest[256]; }) hints;
};

void watch_deinit(struct watch *watch);
void watch_reply_deinit(struct watch_reply *reply);
/* `copy` must be empty. */
void watch_copy(struct watch *copy, const struct watch *watch);
bool watch_equal(const struct watch *left, const struct watch *right);

/* Appends a list in perf's syntax: "a,{b,c}:u,pmu/x=1,y=2/". It checks the syntax, not the names. */
int event_specs_parse(event_spec_vec *events, const char *list, struct error *error);

/* The event whose results are shown under that name, or NULL. */
struct event_spec *event_specs_find(const event_spec_vec *events, const char *key);

/* Appends a selector, named by its argument, if the argument suits its kind. */
int watch_add_selector(struct watch *watch, enum target_kind kind, const char *argument, struct error *error);
/* Fails if two targets have one name, or there are too many. */
int watch_check_targets(const struct watch *watch, struct error *error);

/* Parses the value of --overhead: a percentage, or "none". */
int watch_parse_overhead(const char *text, uint32_t *ppm, struct error *error);

static inline bool target_kind_has_ids(enum target_kind kind)
{
    return kind == TARGET_PID || kind == TARGET_THREAD || kind == TARGET_COMMAND;
}

/* The ids of such a selector, each once. */
int selector_pids(const struct selector *selector, int_vec *pids, struct error *error);
/* How many targets it makes at one time: N for TARGET_TOP, else 1. */
size_t selector_target_count(const struct selector *selector);
