/* The flags that choose VMs: --vm, --agent and --local. */
#pragma once

#include "base/options.h"
#include "collect/agents/vm_filter.h"

struct option_group vm_filter_options(struct vm_filter *filter);
