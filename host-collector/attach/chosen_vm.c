#include "attach/chosen_vm.h"

#include <errno.h>

#include "attach/interrupt.h"
#include "base/clock.h"
#include "base/text.h"
#include "io/loop.h"

enum {
    RETRY_MS = 100,
};

void chosen_vm_plan(struct chosen_vm *vm, const char *pattern, struct broker_plan *plan)
{
    VEC_PUSH(&vm->filter.vms, pattern);
    fleet_plan(plan, &vm->filter);
    libvirt_start(&vm->libvirt);
}

static void on_scanned(void *context, const struct error *failure)
{
    struct chosen_vm *vm = context;
    vm->is_scanning = false;
    if (failure)
        vm->scan_failure = *failure;
    uv_stop(vm->loop);
}

static void on_changed(void *context, struct guest *guest)
{
    (void)guest;
    uv_stop(((struct chosen_vm *)context)->loop);
}

static void on_timer(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

static void scan(struct chosen_vm *vm)
{
    vm->is_scanning = true;
    fleet_scan(vm->fleet);
    while (vm->is_scanning)
        uv_run(vm->loop, UV_RUN_DEFAULT);
}

/* Until the agent's status changes, or for a short while. */
static void run_links(struct chosen_vm *vm)
{
    uv_update_time(vm->loop);
    uv_timer_start(vm->timer, on_timer, RETRY_MS, 0);
    uv_run(vm->loop, UV_RUN_DEFAULT);
}

static int check_match(const struct chosen_vm *vm, struct error *error)
{
    if (fleet_check_choice(vm->fleet, error) < 0) {
        if (error->code)
            TEXT_APPEND(error->text, "; only VMs that are running count");
        return -1;
    }
    if (fleet_count(vm->fleet) == 1)
        return 0;
    const struct vm_identity *one = &fleet_guest(vm->fleet, 0)->vm.identity,
                             *other = &fleet_guest(vm->fleet, 1)->vm.identity;
    return error_set(error, "\"%s\" matches %zu VMs; name one, as in pid:%u for %s, or pid:%u for %s",
                     vm->filter.vms.items[0], fleet_count(vm->fleet), one->pid, one->name, other->pid,
                     other->name);
}

int chosen_vm_find(struct chosen_vm *vm, uv_loop_t *loop, struct broker *broker, struct error *error)
{
    vm->loop = loop;
    vm->timer = loop_timer_create(loop, vm);
    vm->fleet = fleet_create(&(struct fleet_options){.loop = loop,
                                                     .broker = broker,
                                                     .filter = &vm->filter,
                                                     .redial = true,
                                                     .hooks = {vm, on_scanned, .changed = on_changed}});
    scan(vm);
    if (vm->scan_failure.text[0]) {
        *error = vm->scan_failure;
        return -1;
    }
    if (check_match(vm, error) < 0)
        return -1;
    vm->guest = fleet_guest(vm->fleet, 0);
    vm->libvirt.vm = vm->guest->vm;
    guest_shell_word(vm->guest, vm->libvirt.vm_word);
    const struct vm_identity *identity = &vm->guest->vm.identity;
    TEXT_COPY(vm->libvirt.domain_word,
              text_equal(vm->libvirt.vm_word, identity->name) ? identity->name : identity->uuid);
    return 0;
}

void chosen_vm_deinit(struct chosen_vm *vm)
{
    loop_handle_destroy(vm->timer);
    fleet_destroy(vm->fleet);
    vm_filter_deinit(&vm->filter);
    libvirt_stop(&vm->libvirt);
}

bool chosen_vm_agent_answers(struct chosen_vm *vm)
{
    while (!vm->guest->settled)
        run_links(vm);
    return guest_agent_status(vm->guest) == AGENT_CONNECTED;
}

int chosen_vm_await_agent(struct chosen_vm *vm, struct error *error)
{
    const struct guest *guest = vm->guest;
    uint64_t deadline_ns = clock_monotonic_ns() + vm->libvirt.timeout_ns;
    for (;;) {
        scan(vm); /* which finds the CID of a device that has just been plugged in */
        if (guest->link)
            link_dial_now(guest->link);
        run_links(vm);
        enum agent_status status = guest_agent_status(guest);
        if (status == AGENT_CONNECTED)
            return 0;
        if (interrupt_check(error) < 0)
            return -1;
        if (guest->gone)
            return error_errno(error, ESRCH, "the VM has ended");
        bool may_change = status == AGENT_NO_VSOCK || status == AGENT_UNREACHABLE || status == AGENT_LOST;
        if (!may_change || clock_monotonic_ns() >= deadline_ns)
            return error_set(error, "the agent is not connected (%s): %s", agent_status_name(status),
                             guest->link ? link_detail(guest->link)
                                         : "the VM's vsock device has no known address");
    }
}
