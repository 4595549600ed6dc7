/* Picks and describes the row of a list that is to blame. */
#pragma once

#include "analysis/snapshot.h"

#define CULPRIT_TEXT_SIZE (ROW_NAME_SIZE + 64)

/* Whether a process is one of vmperf's own. */
bool name_is_vmperf(const char *name);

/* What held the VM's host CPUs for a quarter of its wait or more, apart from a quota; or NULL. */
const struct list_row *culprit_of_steal(const struct vm_snapshot *vm);
/* The other VM or process that makes most of the load on the VM's slowest device of the host; or NULL. */
const struct list_row *culprit_of_storage(const struct vm_snapshot *vm);
/* The busiest address of the register or device behind at least half of a reason's exits; or NULL. */
const struct list_row *culprit_of_exits(const struct exit_reason *reason);

/* "the VM batch3", "port 0x3f8 (serial)". Returns `text`. */
const char *culprit_describe(const struct list_row *row, char text[CULPRIT_TEXT_SIZE]);
