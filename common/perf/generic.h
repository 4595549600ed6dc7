/* The events that the kernel names itself: generic hardware, cache and software events. Private to perf/. */
#pragma once

#include <linux/perf_event.h>

#include "base/text.h"

/* By perf's name or the kernel's, in any case. */
bool perf_generic_find(const char *name, struct perf_event_attr *attr);
void perf_generic_offer(struct text_nearest *nearest);
