/* A whole profile: a session in which the agents sample and do not count, and then the file and the table. */
#pragma once

#include "cmd/outfile.h"
#include "collect/session/measure_options.h"

/* Closes the outfile, which is open. Returns the exit status. */
int profile_run(const struct measure_options *measure, uint32_t frequency, struct outfile *outfile);
