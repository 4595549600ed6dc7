/* A line on stderr that shows how far a profile has come. Off a terminal it shows nothing. */
#pragma once

#include "base/macros.h"

/* All zeroes is one that is not shown. */
struct progress {
    bool shown;
};

/* `duration_ns` is 0 where the end is not known. */
void progress_draw(struct progress *progress, uint64_t elapsed_ns, uint64_t duration_ns, uint64_t samples);
/* Before anything else is written. */
void progress_clear(struct progress *progress);
