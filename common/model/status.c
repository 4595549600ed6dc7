#include "model/status.h"

enum event_status event_status_of_reading(uint32_t number)
{
    bool known = number == EVENT_COUNTED || number == EVENT_NOT_SUPPORTED || number == EVENT_DENIED;
    return known ? (enum event_status)number : EVENT_NOT_COUNTED;
}

const char *event_status_name(enum event_status status)
{
    static const char *const names[EVENT_STATUS_COUNT] = {"counted",     "scaled",        "suspect",
                                                          "not-counted", "not-supported", "denied"};
    return names[status];
}

const char *agent_status_name(enum agent_status status)
{
    static const char *const names[AGENT_STATUS_COUNT] = {
        "connected", "no-vsock", "unreachable", "refused", "incompatible", "mismatch", "lost"};
    return names[status];
}

const char *vpmu_status_name(enum vpmu_status status)
{
    static const char *const names[VPMU_STATUS_COUNT] = {"unknown", "working", "absent",     "denied",
                                                         "partial", "busy",    "miscounting"};
    return names[status];
}

static const struct {
    const char *name, *explanation;
} causes[INCOMPLETE_COUNT] = {
    [INCOMPLETE_OTHER] = {"other", "the agent gave a cause that this version does not know"},
    [INCOMPLETE_LINK_LOST] = {"link-lost", "the agent was out of reach for part of the time"},
    [INCOMPLETE_AGENT_LATE] = {"agent-late", "the agent's reading did not come in time"},
    [INCOMPLETE_ATTACH_RACE] = {"attach-race", "threads were made while counters were being opened"},
    [INCOMPLETE_LIMIT] = {"limit", "a cap on threads, descriptors or kernel memory was reached"},
    [INCOMPLETE_DENIED] = {"denied", "the agent may not count some of its processes"},
    [INCOMPLETE_DETACHED] = {"detached", "the kernel dropped its counters, as it does at a setuid exec"},
    [INCOMPLETE_CPU_HOTPLUG] = {"cpu-hotplug", "a CPU ran before it had counters"},
    [INCOMPLETE_MISSED] = {"missed", "a matching process ran before it had counters"},
    [INCOMPLETE_READ_FAILED] = {"read-failed", "some of its counters could not be read"},
};

const char *incomplete_name(enum incomplete cause)
{
    return causes[cause].name;
}

const char *incomplete_explanation(enum incomplete cause)
{
    return causes[cause].explanation;
}

const char *target_kind_name(enum target_kind kind)
{
    static const char *const names[TARGET_KIND_COUNT] = {
        "name", "pid", "all", "match", "unit", "cgroup", "top", "command", "tid", "container", "pod"};
    return names[kind];
}

const char *counting_method_name(enum counting_method method)
{
    static const char *const names[COUNTING_METHOD_COUNT] = {NULL, "shared", "per-task", "per-cpu"};
    return names[method];
}
