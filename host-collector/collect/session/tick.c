#include "collect/session/tick.h"

#include "base/clock.h"
#include "base/text.h"
#include "collect/session/followed.h"

void tick_deinit(struct tick *tick)
{
    merge_destroy(tick->merge);
    VEC_FREE(&tick->sample.vms);
}

/* A VM that was restarted between two ticks has its last tick before its successor has its first. */
static bool succeeds_a_gone_guest(const struct fleet *fleet, size_t index)
{
    const struct guest *guest = fleet_guest(fleet, index);
    for (size_t i = 0; i < index; i++)
        if (fleet_guest(fleet, i)->gone &&
            text_equal(fleet_guest(fleet, i)->vm.identity.id, guest->vm.identity.id))
            return true;
    return false;
}

void tick_begin(struct tick *tick, const struct fleet *fleet, bool last)
{
    uint64_t now = clock_monotonic_ns();
    tick->first_ns = tick->first_ns ? tick->first_ns : now;
    tick->sample.wall_ns = clock_wall_ns();
    tick->sample.elapsed_ns = now - tick->first_ns;
    bool any_gone = false;
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        struct measured_vm *vm = fleet_guest(fleet, i)->owner;
        /* A VM that has just started joins once its host side is open. */
        vm->in_tick = (vm->ever_sampled || measured_vm_host_is_ready(vm)) &&
                      (!any_gone || !succeeds_a_gone_guest(fleet, i));
        any_gone |= vm->guest->gone;
        if (vm->in_tick)
            measured_vm_begin_tick(vm, last);
    }
    host_source_read(tick->host);
}

bool tick_is_complete(const struct fleet *fleet)
{
    for (size_t i = fleet_count(fleet); i-- > 0;) {
        const struct measured_vm *vm = fleet_guest(fleet, i)->owner;
        if (vm->awaits_reading || vm->awaits_timeline || (vm->in_tick && !measured_vm_host_is_ready(vm)))
            return false;
    }
    return true;
}

int tick_end(struct tick *tick, struct fleet *fleet, const struct session_hooks *hooks, struct error *error)
{
    tick->sample.vms.count = 0;
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        struct measured_vm *vm = fleet_guest(fleet, i)->owner;
        if (vm->in_tick)
            VEC_PUSH(&tick->sample.vms, measured_vm_sample(vm));
    }
    if (hooks->sample && hooks->sample(hooks->context, &tick->sample, error) < 0)
        return -1;
    const struct snapshot *interval = merge_add(tick->merge, &tick->sample);
    int result = hooks->interval ? hooks->interval(hooks->context, interval, error) : 0;

    /* The interval has its VMs in the sample's order, less those for which this was the baseline. */
    size_t next = 0;
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        struct measured_vm *vm = fleet_guest(fleet, i)->owner;
        if (!vm->in_tick)
            continue;
        bool has_interval = next < interval->vms.count &&
                            text_equal(interval->vms.items[next].vm.id, vm->guest->vm.identity.id);
        measured_vm_end_tick(vm, has_interval ? &interval->vms.items[next++] : NULL);
    }
    if (tick->follows_peers)
        followed_vms_add(fleet, interval);
    return result;
}
