/* The states that outputs show by name. Recordings and the wire hold their numbers: only add at the end. */
#pragma once

#include "base/macros.h"

/* A quantity that was not measured. It is shown as null, never as 0. */
#define UNMEASURED UINT64_MAX
/* The largest measured quantity: the largest integer that JSON libraries and SQLite hold. */
#define QUANTITY_MAX ((uint64_t)INT64_MAX)

enum event_status {
    EVENT_COUNTED,
    EVENT_SCALED,
    EVENT_SUSPECT,
    EVENT_NOT_COUNTED,
    EVENT_NOT_SUPPORTED,
    EVENT_DENIED,
    EVENT_STATUS_COUNT,
};

enum agent_status {
    AGENT_CONNECTED,
    AGENT_NO_VSOCK,
    AGENT_UNREACHABLE,
    AGENT_REFUSED,
    AGENT_INCOMPATIBLE,
    AGENT_MISMATCH,
    AGENT_LOST,
    AGENT_STATUS_COUNT,
};

enum vpmu_status {
    VPMU_UNKNOWN,
    VPMU_WORKING,
    VPMU_ABSENT,
    VPMU_DENIED,
    VPMU_PARTIAL,
    VPMU_BUSY,
    VPMU_MISCOUNTING,
    VPMU_STATUS_COUNT,
};

/* Why a target's counts may be low. */
enum incomplete {
    INCOMPLETE_NONE,
    INCOMPLETE_OTHER,       /* a cause that a newer agent knows */
    INCOMPLETE_LINK_LOST,   /* the agent was out of reach for part of the span */
    INCOMPLETE_AGENT_LATE,  /* the agent's reading did not come in time */
    INCOMPLETE_ATTACH_RACE, /* threads were made while counters were being opened */
    INCOMPLETE_LIMIT,       /* a cap on threads or descriptors was reached */
    INCOMPLETE_DENIED,      /* some of its processes may not be counted */
    INCOMPLETE_DETACHED,    /* the kernel dropped its counters, as at a setuid exec */
    INCOMPLETE_CPU_HOTPLUG, /* a CPU ran before it had counters */
    INCOMPLETE_MISSED,      /* a matching process ran before it had counters */
    INCOMPLETE_READ_FAILED, /* counters could not be read */
    INCOMPLETE_COUNT,
};

enum target_kind {
    TARGET_NAME,
    TARGET_PID,
    TARGET_ALL,
    TARGET_MATCH,
    TARGET_UNIT,
    TARGET_CGROUP,
    TARGET_TOP,
    TARGET_COMMAND,
    TARGET_THREAD,
    TARGET_CONTAINER,
    TARGET_POD,
    TARGET_KIND_COUNT,
};

/* An agent calls the processes and the cgroup of a container or a pod by one of these, followed by its name.
 */
#define CONTAINER_LABEL "container "
#define POD_LABEL "pod "

/* How an agent counts a target. */
enum counting_method {
    COUNTING_UNKNOWN, /* the agent or the recording does not say */
    COUNTING_SHARED,
    COUNTING_PER_TASK,
    COUNTING_PER_CPU,
    COUNTING_METHOD_COUNT,
};

/* The status of a raw reading, from an untrusted number: any that a reading cannot have is "not counted". */
enum event_status event_status_of_reading(uint32_t number);

const char *event_status_name(enum event_status status);
const char *agent_status_name(enum agent_status status);
const char *vpmu_status_name(enum vpmu_status status);
/* NULL for INCOMPLETE_NONE. */
const char *incomplete_name(enum incomplete cause);
const char *incomplete_explanation(enum incomplete cause);
const char *target_kind_name(enum target_kind kind);
/* NULL for COUNTING_UNKNOWN. */
const char *counting_method_name(enum counting_method method);

/* The sum, held at QUANTITY_MAX. An UNMEASURED side adds nothing; two of them stay UNMEASURED. */
static inline uint64_t quantity_add(uint64_t left, uint64_t right)
{
    if (left == UNMEASURED || right == UNMEASURED)
        return left == UNMEASURED ? right : left;
    return left > QUANTITY_MAX || right > QUANTITY_MAX - left ? QUANTITY_MAX : left + right;
}

/* How far a cumulative quantity rose: UNMEASURED if either end is, and never negative. */
static inline uint64_t quantity_rise(uint64_t before, uint64_t now)
{
    if (before == UNMEASURED || now == UNMEASURED)
        return UNMEASURED;
    return now > before ? now - before : 0;
}

/* Only for a sum or a comparison in which a part that was not measured is to be left out. */
static inline uint64_t quantity_or_zero(uint64_t quantity)
{
    return quantity == UNMEASURED ? 0 : quantity;
}
