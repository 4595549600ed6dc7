/* One report from what the guests gave. It does no I/O. */
#pragma once

#include "analysis/snapshot.h"
#include "stacks/guest_profile.h"
#include "views/flame/report.h"

/* Fills and lays out a report that is fresh from report_init but for `keeps_addresses`, with a heading for
 * each guest in turn. */
void profile_assemble(struct report *report, const struct guest_profile *const *guests, size_t count,
                      const struct watch *watch, const struct snapshot *totals);
