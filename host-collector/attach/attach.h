/* `vmperf attach` and `vmperf detach`, for a VM that has been found. Each prints what it does, and returns
 * the exit status. */
#pragma once

#include "attach/agent_binary.h"
#include "attach/chosen_vm.h"

struct attach_options {
    bool is_dry_run;
    bool is_confirmed;
    bool is_persistent;
    struct agent_binary binary; /* for attach only */
};

int attach_run(struct chosen_vm *vm, const struct attach_options *options);
int detach_run(struct chosen_vm *vm, const struct attach_options *options);
