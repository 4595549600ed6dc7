/*
 * What /metrics shows: for each VM that is there, the sum of its intervals and the state in the last one.
 * The host's settings alone decide which targets and events have series, so a guest cannot add a label. The
 * other labels that a guest or a host process can influence are capped.
 */
#pragma once

#include "analysis/figures.h"
#include "views/prometheus/list_metrics.h"

enum {
    METRICS_TARGET_EVENTS_MAX = 640, /* targets times events, in one VM */
    METRICS_REASONS_MAX = 128,       /* in one VM; further ones are added up as "other" */
    METRICS_VCPUS_MAX = 512,         /* that have series of their own */
    /* A target keeps its series through this many intervals without a reading, since a late one loses
     * nothing.
     */
    METRICS_LATE_INTERVALS_MAX = 3,
};

/* Every total is UNMEASURED until its first measured interval. */
struct event_metrics {
    char name[EVENT_NAME_SIZE];
    uint64_t total;
    enum event_status status;
    double coverage;
};

struct target_metrics {
    char name[TARGET_NAME_SIZE];
    bool up;                 /* its readings arrive */
    unsigned late_intervals; /* since the last reading */
    uint64_t figures[FIGURE_COUNT];
    uint64_t delays[CAUSE_COUNT];
    uint64_t watched_ns, incomplete_intervals, exits;
    VEC(struct event_metrics) events;
    char topdown[EVENT_NAME_SIZE]; /* the watch's pattern for top-down's events, or empty */
};

struct host_event_metrics {
    struct event_metrics guest, host, both;
    bool is_unsplit;
};

struct vcpu_metrics {
    uint32_t vcpu;
    uint64_t run_ns, wait_ns, exits;
};

struct vm_metrics {
    struct vm_identity vm;
    bool present; /* in the last sample */
    enum agent_status agent;
    enum vpmu_status vpmu;
    VEC(struct target_metrics) targets;

    /* In the last interval. The totals are kept through one without, and have no series meanwhile. */
    bool has_host, has_exits;
    uint64_t figures[FIGURE_COUNT];
    VEC(struct host_event_metrics) events;
    VEC(struct vcpu_metrics) vcpus;
    exit_reason_vec reasons; /* with no histograms, and no details */
    struct list_metrics lists[HOST_LIST_COUNT], details;
    uint64_t delays[CAUSE_COUNT];
};

/* All zeroes, but for the two hooks, is an empty one. */
struct metrics {
    /* What is counted in a VM. It is asked when the VM comes, and by metrics_rewatch. */
    const struct watch *(*watch_for)(void *context, const struct vm_identity *vm);
    void *context;

    VEC(struct vm_metrics *) vms; /* sorted by id */
    uint64_t intervals;
    uint64_t sample_wall_ns; /* of the last sample, or 0 */
};

void metrics_deinit(struct metrics *metrics);

/* Fails if a VM with this watch would have too many series, or labels that its guest chooses. */
int metrics_check_watch(const struct watch *watch, struct error *error);

/* Adds the VMs that are new in the sample, and forgets those that it lacks. */
void metrics_take_sample(struct metrics *metrics, const struct sample *sample);
/* Adds the interval that the last sample ended. */
void metrics_take_interval(struct metrics *metrics, const struct snapshot *interval);
/* Follows changed answers of `watch_for`. A target or event that keeps its name keeps its total. */
void metrics_rewatch(struct metrics *metrics);

/* The first VM whose id sorts after `id`, or NULL. "" gives the first of all. */
const struct vm_metrics *metrics_vm_after(const struct metrics *metrics, const char *id);
