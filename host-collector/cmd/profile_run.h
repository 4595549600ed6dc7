/* A whole profile: a session in which the agents sample and do not count, and then the file and the table. */
#pragma once

#include "collect/session/measure_options.h"
#include "model/profile.h"

/* `path` is NULL, or its ending names a format. Returns the exit status. */
int profile_run(const struct measure_options *measure, const struct profile_options *options,
                const char *path);
