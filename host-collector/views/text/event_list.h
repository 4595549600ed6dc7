/* What `vmperf events` prints. */
#pragma once

#include <stdio.h>

#include "model/event_list.h"

void event_list_write_json(FILE *file, const struct event_list *list);
/* Without `whole`, tracepoints and the events that do not open are only counted. */
void event_list_write_text(FILE *file, const struct event_list *list, bool whole);
