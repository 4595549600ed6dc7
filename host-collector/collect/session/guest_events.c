#include "collect/session/guest_events.h"

void guest_events_adopt(struct measured_vm *vm)
{
    if (vm->support.expanded.count) {
        VEC_FREE(&vm->watch.events);
        vm->watch.events = vm->support.expanded;
        memset(&vm->support.expanded, 0, sizeof vm->support.expanded);
    }
    bool has_no_vpmu = guest_verdict_state(vm->verdict)->status == VPMU_ABSENT;
    bool has_other_cpu = guest_verdict_has_other_cpu(vm->verdict);
    size_t counters = 0;
    for (size_t i = 0; i < vm->support.events.count; i++) {
        struct event_spec *event = &vm->watch.events.items[i];
        struct event_support *support = &vm->support.events.items[i];
        counters += support->hardware && support->status == EVENT_COUNTED;
        event->unit = support->unit;
        event->is_for_other_cpu = support->model_specific && has_other_cpu;
        /* A guest with no vPMU has nowhere to look such an event up. That is not a mistake in its name. */
        if (support->unknown && has_no_vpmu && event_name_is_for_cpu(event->name)) {
            support->unknown = false;
            support->hardware = true;
        }
        /* Nor is it one to ask for a set that this CPU has no events for. */
        if (support->unknown && text_after(event->name, EVENT_TOPDOWN))
            support->unknown = false;
    }
    if (vm->host_vm && vm->watch.selectors.count)
        host_source_leave_counters(vm->shared->host, counters);
}

void guest_events_add_command_times(const struct measured_vm *vm, struct guest_reading *reading)
{
    const struct child *command = vm->shared->options->command;
    VEC_EACH(target, &reading->targets) {
        if (target->kind != TARGET_COMMAND || !command->ended || vm->watch.no_inherit)
            continue;
        for (size_t i = 0; i < target->events.count; i++) {
            const struct generic_event *generic = event_name_meaning(reading->events.items[i].name).generic;
            struct reading *count = &target->events.items[i];
            if (generic && generic->tool > TOOL_DURATION && count->status == EVENT_COUNTED)
                count->raw = count->scaled =
                    MAX(count->raw, generic->tool == TOOL_USER_TIME ? command->user_ns : command->system_ns);
        }
    }
}
