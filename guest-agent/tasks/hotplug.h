/* Reports CPUs that come online, using the kernel's uevents. */
#pragma once

#include <uv.h>

#include "base/vec.h"

struct hotplug {
    int fd;
    uv_poll_t *poll;
    int_vec online;
    void (*cpu_online)(void *context, int cpu);
    void *context;
};

void hotplug_init(struct hotplug *hotplug, uv_loop_t *loop, void (*cpu_online)(void *context, int cpu),
                  void *context);
void hotplug_deinit(struct hotplug *hotplug);

/* Finds new CPUs by rereading the list of online CPUs, for systems where uevents do not arrive. */
void hotplug_check(struct hotplug *hotplug);
