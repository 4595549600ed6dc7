/* Completes what a guest's agent says about its events with what only the host knows. */
#pragma once

#include "collect/session/measured_vm.h"

/* Takes the events that the agent has accepted, with their units, into the VM's watch. */
void guest_events_adopt(struct measured_vm *vm);
/* Once COMMAND has ended, only the process that waited for it knows all of its user_time and system_time. */
void guest_events_add_command_times(const struct measured_vm *vm, struct guest_reading *reading);
