/* The part of a target's waits for locks and for other services that holds it up. docs/causes.md has the
 * rules. */
#pragma once

#include "analysis/snapshot.h"

/* Sets `lock`, `upstream` and the backlog in the target's delays, whose other causes are set. */
void service_waits_split(struct target_snapshot *target);

/* The peer for which it waited most, or that held it up most; NULL if there is none. */
const struct list_row *service_main_peer(const struct target_snapshot *target, bool only_holding_up);
