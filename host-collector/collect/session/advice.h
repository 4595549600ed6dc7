/* What a session tells its user about a guest. Each says nothing where all is well. */
#pragma once

#include "collect/session/measured_vm.h"

void advice_on_agent(struct measured_vm *vm);
void advice_on_events(struct measured_vm *vm);
void advice_on_suspect_counts(struct measured_vm *vm);
/* At the end of the guest's part in the run. */
void advice_at_end(struct measured_vm *vm);
