/* The events that the kernel or perf names on every machine: generic hardware, cache, software and times. */
#pragma once

#include "base/text.h"

/* perf's tool events. They are opened as task-clock, and the agent replaces that count. */
enum event_tool {
    TOOL_NONE,
    TOOL_DURATION,
    TOOL_USER_TIME,
    TOOL_SYSTEM_TIME,
};

struct generic_event {
    const char *name; /* perf's usual one */
    const char *description;
    uint64_t config;
    uint32_t type; /* as in perf_event_attr */
    enum event_tool tool;
    const char *alias, *kernel_name; /* or NULL */
};

/* By any of perf's names or the kernel's, in any letter case; or NULL. */
const struct generic_event *generic_event_find(const char *name);
/* NULL after the last. */
const struct generic_event *generic_event_at(size_t index);
void generic_event_offer(struct text_nearest *nearest);

bool generic_event_is_hardware(const struct generic_event *event);
bool generic_event_is_time(const struct generic_event *event);
