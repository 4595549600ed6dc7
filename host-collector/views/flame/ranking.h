/* The functions that a report's time went to. */
#pragma once

#include <stdio.h>

#include "views/flame/report.h"

struct ranked_function {
    uint32_t name;
    uint64_t self_samples, self_weight;
    uint64_t weight; /* with its callees'; a stack that has it several times counts once */
};

typedef VEC(struct ranked_function) ranked_function_vec;

/*
 * Whether the time of a frame with that name is the own time of `owner`, the nearest caller that keeps its
 * own. Threads only sleep in the kernel, so time asleep belongs to the application's function that asked for
 * it.
 */
bool ranking_passes_time_on(const struct report *report, uint32_t name, uint32_t owner);

/* Fills an empty vector with the functions under one frame that have time of their own, the hottest first. */
void ranking_make(const struct report *report, size_t frame, ranked_function_vec *ranking);

/* As text: the `count` hottest functions of each guest and target, and their heaviest call paths. */
void ranking_write(FILE *out, const struct report *report, size_t count, bool with_idle);
