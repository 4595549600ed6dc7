/* What to say above a guest's profile: how it was taken, what it lacks, and what the host saw meanwhile. */
#pragma once

#include "analysis/snapshot.h"
#include "stacks/guest_profile.h"
#include "views/flame/report.h"

/* Fills an empty heading. `host` is the VM's total over the same span, or NULL. */
void heading_make(struct report_guest *heading, const struct guest_profile *gathered,
                  const struct watch *watch, const struct vm_snapshot *host);
