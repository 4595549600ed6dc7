/* Which guests a command is about: --vm, --agent and --local. */
#pragma once

#include "base/vec.h"
#include "io/address.h"
#include "model/vm.h"

struct agent_option {
    char vm[VM_NAME_SIZE]; /* empty when no VM was given */
    struct address address;
    bool only_locates; /* it is from the settings file, and does not choose its VM as --agent does */
};

/* All zeroes is every VM of this host. */
struct vm_filter {
    VEC(const char *) vms; /* as typed; borrowed */
    VEC(struct agent_option) agents;
    bool local;
};

void vm_filter_deinit(struct vm_filter *filter);
/* Whether any of the three flags was given. */
bool vm_filter_is_set(const struct vm_filter *filter);
