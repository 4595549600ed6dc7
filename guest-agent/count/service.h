/* The counting service: the methods of proto/count.proto. */
#pragma once

#include "server/service.h"
#include "tasks/selection.h"

extern const struct service count_service;

/* For --no-profile: no watch reads a stack to name a function. */
void count_service_forbid_stacks(void);

/* The targets that this collector watches, or NULL. Do not store the pointer: the next "watch" frees it. */
struct selection *count_selection(const struct peer *peer);
