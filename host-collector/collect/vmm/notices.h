/* Things to tell the user, each once however many VMs it holds for. All zeroes is an empty list. */
#pragma once

#include "base/vec.h"

struct notices {
    VEC(char *) texts;
    size_t taken;
};

void notices_deinit(struct notices *notices);
void notices_add(struct notices *notices, const char *format, ...) PRINTF_LIKE(2);
/* The oldest that has not been taken, or NULL. It lives as long as the list. */
const char *notices_take(struct notices *notices);
