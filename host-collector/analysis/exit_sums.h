/* Copying, subtracting and adding whole sets of exits. */
#pragma once

#include "model/exits.h"

/* Both overwrite a result that holds nothing. */
void exit_sums_copy(struct exits *copy, const struct exits *exits);
void exit_sums_between(struct exits *rise, const struct exits *before, const struct exits *now);
/* Makes `kept`, which may hold an earlier copy, a copy. */
void exit_sums_keep(struct exits *kept, const struct exits *exits);

void exit_sums_add(struct exits *sum, const struct exits *part);
/* Puts the reasons in order of falling count. */
void exit_sums_sort(struct exits *exits);
