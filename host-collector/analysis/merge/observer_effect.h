/* The finding that measuring itself costs the guest too much. */
#pragma once

#include "analysis/snapshot.h"

void observer_effect_judge(struct vm_snapshot *vm);
