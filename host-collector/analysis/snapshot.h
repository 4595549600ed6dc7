/* One VM over one span, an interval or a whole run: what every view reads. */
#pragma once

#include "analysis/delays.h"
#include "model/sample.h"

struct count {
    uint64_t value; /* UNMEASURED unless the status is counted, scaled or suspect */
    enum event_status status;
    double coverage; /* the share of the time for which it had a counter, 0 to 1 */
    uint64_t enabled_ns, running_ns;
    uint64_t unscheduled_ns; /* of `enabled_ns`, that of the intervals in which it never had a counter */
};

struct event_count {
    char name[EVENT_NAME_SIZE]; /* the value of its name= term, or else as typed */
    struct event_meaning meaning;
    struct event_unit unit; /* a scale that is left here is a fraction, and is not in the count */
    bool is_for_other_cpu;  /* as in struct event_spec */
    struct count count;
};

typedef VEC(struct event_count) event_count_vec;

struct process_snapshot {
    uint32_t pid; /* 0 in the last row, which holds what cannot be split */
    uint32_t tid; /* only in a thread's row */
    uint64_t start_ticks;
    char name[PROCESS_NAME_SIZE];
    event_count_vec events;
};

typedef VEC(struct process_snapshot) process_snapshot_vec;

struct target_snapshot {
    char name[TARGET_NAME_SIZE];
    /* As in struct target_reading, but shorter, since a total can have a thousand targets for each VM. */
    char argument[TARGET_NAME_SIZE / 2];
    enum target_kind kind;
    /* These are UNMEASURED, and the events not counted, when the span has no reading of the target. */
    uint64_t span_ns; /* the target's own span, which its rates use */
#define TARGET_FIGURE FIGURE_FIELD
#include "model/figures.def"
    uint64_t peak_processes, peak_threads; /* during an interval that has a reading */
    struct delays delays;
    enum incomplete incomplete;
    event_count_vec events;
    process_snapshot_vec by_process, by_thread; /* empty without --per-process and --per-thread */
    enum counting_method method;
    char method_reason[METHOD_REASON_SIZE]; /* or empty */
    union {
        struct list lists[TARGET_LIST_COUNT];
        struct {
#define TARGET_LIST LIST_FIELD
#include "model/lists.def"
        };
    };
};

struct host_event_count {
    char name[EVENT_NAME_SIZE];
    struct event_meaning meaning;
    bool is_default, is_unsplit; /* as in struct host_event_reading */
    struct count guest, host, both;
};

enum host_mode {
    HOST_MODE_GUEST,
    HOST_MODE_HOST,
    HOST_MODE_BOTH, /* only for an event that is not split */
    HOST_MODE_COUNT,
};

static inline const struct count *host_event_in_mode(const struct host_event_count *event,
                                                     enum host_mode mode)
{
    return mode == HOST_MODE_GUEST ? &event->guest : mode == HOST_MODE_HOST ? &event->host : &event->both;
}

/* As in struct host_reading, for the span. */
struct host_snapshot {

#define HOST_FIGURE FIGURE_FIELD
#include "model/figures.def"

    /* The part of the span that the vCPUs' and the VMM's times leave out, as that in which the VM ended. */
    uint64_t untimed_ns;
    VEC(struct host_event_count) events;
    VEC(struct vcpu_times) by_vcpu;
    union {
        struct list lists[HOST_LIST_COUNT];
        struct {
#define HOST_LIST LIST_FIELD
#include "model/lists.def"
        };
    };
};

/* As in struct guest_reading, for the span. */
struct guest_snapshot {
    uint64_t span_ns;
#define GUEST_FIGURE FIGURE_FIELD
#include "model/figures.def"
    union {
        struct list lists[GUEST_LIST_COUNT];
        struct {
#define GUEST_LIST LIST_FIELD
#include "model/lists.def"
        };
    };
};

struct finding {
    const char *code; /* static */
    char message[1024];
};

struct vm_snapshot {
    bool is_total;
    uint64_t wall_ns;    /* the span's end */
    uint64_t elapsed_ns; /* the same moment, since the run began */
    uint64_t span_ns;
    struct vm_identity vm;
    enum agent_status agent;
    struct vpmu_state vpmu;
    VEC(struct target_snapshot) targets;
    bool has_guest, has_host, has_exits;
    struct guest_snapshot guest;
    struct host_snapshot host;
    struct exits exits; /* reasons by falling count; one with no exit and no time in the span is left out */
    uint64_t without_exits_ns; /* the part of the span in which exits were not counted */
    struct delays delays;      /* of its vCPUs, as the host sees them */
    /* The busiest processes of the VMs that held it up, each with the pid of its VMM. See neighbours.h. */
    struct list neighbours;
    bool neighbours_came_later; /* they were measured after the span */
    VEC(struct finding) findings;
};

/* Every VM that has something to show for the span. */
struct snapshot {
    VEC(struct vm_snapshot) vms;
};

/* Each leaves an empty one. */
void snapshot_deinit(struct snapshot *snapshot);
void vm_snapshot_deinit(struct vm_snapshot *vm);
void target_snapshot_deinit(struct target_snapshot *target);

void process_snapshots_deinit(process_snapshot_vec *rows);
/* Sets its span and its figures to UNMEASURED. */
void target_snapshot_set_unread(struct target_snapshot *target);

/* Deep copies, into an empty one. */
void snapshot_copy(struct snapshot *copy, const struct snapshot *snapshot);
void vm_snapshot_copy(struct vm_snapshot *copy, const struct vm_snapshot *vm);

/* The span that the vCPUs' and the VMM's times cover, or UNMEASURED. */
static inline uint64_t vm_snapshot_timed_ns(const struct vm_snapshot *vm)
{
    bool timed = vm->has_host && vm->host.vcpu_run_ns != UNMEASURED;
    return timed ? quantity_rise(vm->host.untimed_ns, vm->span_ns) : UNMEASURED;
}

/* The span that its exits cover. */
static inline uint64_t vm_snapshot_exits_ns(const struct vm_snapshot *vm)
{
    return quantity_rise(vm->without_exits_ns, vm->span_ns);
}

/* By the host's wall clock. */
struct wall_span {
    uint64_t from_ns, to_ns;
};

typedef VEC(struct wall_span) wall_span_vec;

/* An event with no count yet. */
struct event_count event_count_of(const struct event_spec *spec);

/* The entry of that name, or NULL. */
struct target_snapshot *vm_snapshot_target(const struct vm_snapshot *vm, const char *name);
struct event_count *event_counts_find(const event_count_vec *events, const char *name);

/* `code` is static. The caller writes the message. */
struct finding *vm_snapshot_add_finding(struct vm_snapshot *vm, const char *code);
