/* Counting for collectors: the methods of proto/count.proto. */
#pragma once

#include "select/selection.h"
#include "server/service.h"

extern const struct service count_service;

/* The targets that this collector watches, or NULL. Do not keep it: the next "watch" replaces it. */
struct selection *count_selection(const struct peer *peer);
