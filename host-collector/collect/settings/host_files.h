/* Reads the host's settings and a VMM's placement. `root` is "", or a folder that imitates /proc and /sys. */
#pragma once

#include <sys/types.h>

#include "analysis/doctor/inspection.h"
#include "base/vec.h"

void host_settings_read(struct host_settings *settings, const char *root);
/* `vcpus` are thread ids, and may be none. Returns false if the process cannot be read. */
bool placement_read(struct placement *placement, const struct host_settings *host, const char *root,
                    pid_t pid, const int_vec *vcpus);
