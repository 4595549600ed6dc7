/* Opens perf events on a VMM's threads. */
#pragma once

#include <linux/perf_event.h>

#include "base/macros.h"

/*
 * The attributes of the group that counts one host event, and the number of its members. Of two members, the
 * first counts both modes and the second counts guest mode. A single member counts host mode.
 */
size_t host_counter_attributes(const struct perf_event_attr *event, bool hardware, bool mediated,
                               struct perf_event_attr members[2]);
