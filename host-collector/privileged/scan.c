/* Answers a scan, and shows its VMs to the other requests. */
#include "privileged/handlers.h"

/* Then whatever stays hidden is a security module's doing, and no privilege is missing. */
static bool may_inspect_all_processes(void)
{
    uint64_t held = capabilities_held();
    return held & CAPABILITY(CAP_SYS_PTRACE) && held & NEEDS_FILES;
}

static void share_vms(struct broker_state *state)
{
    vm_process_vec vms = *discovery_vms(state->discovery);
    VEC_UNSHARE(&vms);
    pthread_mutex_lock(&state->lock);
    VEC_FREE(&state->vms);
    state->vms = vms;
    pthread_mutex_unlock(&state->lock);
}

int handle_scan(struct broker_call *call, struct error *error)
{
    struct discovery *discovery = call->state->discovery;
    uint64_t shared_generation = discovery_generation(discovery);
    if (discovery_scan(discovery, error) < 0)
        return -1;
    struct scan_reply head = {discovery_generation(discovery), discovery_hidden(discovery)};
    if (head.generation != shared_generation)
        share_vms(call->state);
    if (head.hidden && may_inspect_all_processes())
        head.hidden = 0;
    byte_vec_append(&call->reply.data, &head, sizeof head);
    if (head.generation != call->request.value) {
        VEC_EACH(vm, discovery_vms(discovery))
            byte_vec_append(&call->reply.data, vm, sizeof *vm);
    }
    return 0;
}
