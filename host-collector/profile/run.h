/* A whole profile: a session in which the agents sample and do not count, and then the file and the table. */
#pragma once

#include "profile/outfile.h"
#include "session/measure.h"

/* Closes the outfile, which is open. Returns the exit status. */
int profile_run(const struct measure *measure, uint32_t frequency, struct outfile *outfile);
