#include "collect/agents/vm_filter.h"

void vm_filter_deinit(struct vm_filter *filter)
{
    VEC_FREE(&filter->vms);
    VEC_FREE(&filter->agents);
}

bool vm_filter_is_set(const struct vm_filter *filter)
{
    VEC_EACH(agent, &filter->agents) {
        if (!agent->only_locates)
            return true;
    }
    return filter->vms.count || filter->local;
}
