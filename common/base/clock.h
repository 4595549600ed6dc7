/* Time, always in nanoseconds. */
#pragma once

#include "base/macros.h"

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

uint64_t clock_monotonic_ns(void);
/* Since the Unix epoch. */
uint64_t clock_wall_ns(void);
/* The CPU time of this process. */
uint64_t clock_own_cpu_ns(void);
uint64_t clock_thread_cpu_ns(void);

#define CLOCK_TEXT_SIZE 40
/* A wall time as RFC 3339 in UTC, to the millisecond. Returns `text`. */
const char *clock_format(uint64_t wall_ns, char text[CLOCK_TEXT_SIZE]);
