/* Cuts an ordinary recording out of a history, or out of another recording. */
#pragma once

#include "store/replay.h"

/* Writes the replay's span and VMs to a file that does not exist yet. */
int excerpt_save(struct replay *replay, const char *path, struct error *error);
