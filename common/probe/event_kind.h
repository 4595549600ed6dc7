/* What is known of the number that an event must give, whichever way it is spelled. Private to probe/. */
#pragma once

#include "model/facts.h"
#include "perf/event.h"

enum event_kind event_kind_of(const struct perf_encoding *encoding, const struct cpu_model *cpu);
