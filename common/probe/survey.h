/* Finds out which of this machine's events can be counted, by trying them. */
#pragma once

#include "model/event_list.h"

/*
 * Lists the events that `pattern` selects (proto/events.proto) in the empty `list`. It tries them for about a
 * second at most, and tracepoints only if they are few. `is_crowded` is as for probe_machine.
 */
int survey_events(const char *pattern, bool is_crowded, struct event_list *list, struct error *error);
