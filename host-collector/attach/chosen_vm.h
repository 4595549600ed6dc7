/* The one VM that `attach` or `detach` is about: finding it, and watching for its agent. */
#pragma once

#include "attach/libvirt_client.h"
#include "collect/agents/fleet.h"

struct chosen_vm {
    uv_loop_t *loop;
    struct vm_filter filter;
    struct fleet *fleet;
    struct guest *guest;
    struct libvirt libvirt;

    uv_timer_t *timer;
    bool is_scanning;
    struct error scan_failure;
};

/* Allows and starts what both commands need. `pattern` is as for --vm, and is borrowed. `vm` is all zeroes,
 * and must not move. */
void chosen_vm_plan(struct chosen_vm *vm, const char *pattern, struct broker_plan *plan);
/* Fails with the code 0 if the pattern matches several VMs. It reads nothing from any guest. */
int chosen_vm_find(struct chosen_vm *vm, uv_loop_t *loop, struct broker *broker, struct error *error);
/* Its handles close when the loop next runs. */
void chosen_vm_deinit(struct chosen_vm *vm);

/* Tries the agent once. */
bool chosen_vm_agent_answers(struct chosen_vm *vm);
/* Tries until the agent answers, refuses, or the timeout has passed. It stops at a signal. */
int chosen_vm_await_agent(struct chosen_vm *vm, struct error *error);
