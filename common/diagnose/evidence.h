/* The facts that are relevant to a verdict, as lines of text. */
#pragma once

#include "model/facts.h"

typedef void evidence_line_fn(void *context, const char *line);

void evidence_list(const struct facts *facts, evidence_line_fn *line, void *context);
/* What one event did, without its name. */
void evidence_describe_event(const struct event_facts *event, char *text, size_t size);
