/* A whole profile: a session in which the agents sample and do not count, and then the file and the table. */
#pragma once

#include "collect/session/measure_options.h"

/* The ending of `path` must name a format. Returns the exit status. */
int profile_run(const struct measure_options *measure, uint32_t frequency, const char *path);
