/* Connections to agents, as non-blocking sockets that are connected or connecting. */
#pragma once

#include "base/macros.h"

/* All zeroes to start. */
struct dialler {
    uint32_t ports_tried;        /* the search for a free source port goes on where it stopped */
    uint64_t ports_exhausted_ns; /* when that search last failed, or 0 */
};
