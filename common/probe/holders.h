/* Who may be holding a machine's counters. */
#pragma once

#include "model/facts.h"

/*
 * Fills the holders with the processes that have the most perf events open, of those that the caller may look
 * into. vmperf's own are left out: they pin nothing unasked. It reads every descriptor's link, for at most
 * a quarter of a second, so call it only when the answer is needed. `root` is put before /proc.
 */
void holders_find(const char *root, struct machine_facts *machine);

#define HOLDERS_TEXT_SIZE 768
/* "perf (pid 812, 7 events), ...". Returns `text`. */
const char *holders_describe(const struct machine_facts *machine, char text[HOLDERS_TEXT_SIZE]);
