/* The heaviest branches of a report's tree, as text. They show which callers the time is due to. */
#pragma once

#include <stdio.h>

#include "views/flame/report.h"

/* For the frames under one frame. */
void call_paths_write(FILE *out, const struct report *report, size_t frame);
