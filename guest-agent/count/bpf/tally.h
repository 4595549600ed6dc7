/* What a target or one of its rows has been charged, and how that becomes counts. It does no I/O. */
#pragma once

#include "count/bpf/layout.h"
#include "model/reading.h"

struct tally {
    uint64_t *words; /* as in an account; the owner clears them when it has used them */
    uint16_t reads;  /* SHARED_READ_* */
    bool is_row;     /* it belongs to one process or thread */
    bool overflowed; /* something could not be charged to it, for want of an account or of room in a map */
    /* Waits that have not ended yet, as of the last look. */
    uint64_t open_wait_ns, open_io_ns;
};

/* Adds a count that is exact. */
void tally_fold_exact(const struct tally *tally, uint64_t count, struct reading *total);
/* Adds the hardware counter whose words start at `first_word`, scaled up for the time that it was not read.
 */
void tally_fold_hardware(const struct tally *tally, size_t first_word, struct reading *total);
