/* Finds the processes that hold most of this machine's memory. It reads one file of each, which cannot block.
 */
#pragma once

#include "model/lists.h"

enum {
    LARGEST_PROCESSES = 2
};

/* Rows of that kind with MEMORY_HOLDER_FIGURES and no amount, the largest first. A missing one has no id. */
void largest_processes_find(enum row_kind kind, struct list_row largest[LARGEST_PROCESSES]);

uint64_t machine_memory_bytes(void);
