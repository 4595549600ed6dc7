/* Tries the cycle counter on the calling thread. Each function runs a busy loop for a few milliseconds. */
#pragma once

#include "base/macros.h"

/*
 * A vPMU can open an event and never deliver a sample: it may have no overflow interrupt, or the host may
 * hold its counters.
 */
bool cycles_give_samples(void);

/* The rate of a busy CPU. Where it cannot be measured, this is a typical rate. */
uint64_t cycles_per_second(void);
