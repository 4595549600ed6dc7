#include "count/tool_events.h"

#include "count/cpu_accounting.h"

/* The accounting comes in ticks of 10 ms, so a smaller gap is not a sign that anything was missed. */
#define SLACK_NS 20000000

struct tool_target {
    uint32_t generation;
    struct cpu_accounting accounting;
    uint64_t cpu_ns; /* at the last reading, without steal, which is neither user nor system time */
    struct reading user, system;
};

struct tool_events {
    const struct event_plan *plan;
    const struct selection *selection;
    bool needs_accounting;
    VEC(struct tool_target) targets;
};

struct tool_events *tool_events_create(const struct event_plan *plan, const struct selection *selection)
{
    struct tool_events wanted = {.plan = plan, .selection = selection};
    bool any = false;
    VEC_EACH(event, &plan->events) {
        any |= event->encoding.tool != TOOL_NONE;
        wanted.needs_accounting |= event->encoding.tool > TOOL_DURATION;
    }
    if (!any)
        return NULL;
    for (size_t i = 0; i < selection_target_count(selection); i++)
        VEC_ADD(&wanted.targets);
    return memory_copy(&wanted, sizeof wanted);
}

void tool_events_destroy(struct tool_events *tools)
{
    if (!tools)
        return;
    VEC_EACH(target, &tools->targets)
        cpu_accounting_deinit(&target->accounting);
    VEC_FREE(&tools->targets);
    free(tools);
}

void tool_events_start(struct tool_events *tools)
{
    for (size_t i = 0; tools && tools->needs_accounting && i < tools->targets.count; i++) {
        tools->targets.items[i].generation = selection_target(tools->selection, i)->generation;
        cpu_accounting_advance(&tools->targets.items[i].accounting, tools->selection, i);
    }
}

/* What ended processes took with them is estimated from the target's CPU time, in the proportion that was
 * seen. */
static void advance(struct tool_events *tools, size_t index, const struct target_reading *reading)
{
    struct tool_target *target = &tools->targets.items[index];
    const struct selection_target *selected = selection_target(tools->selection, index);
    if (target->generation != selected->generation) {
        cpu_accounting_deinit(&target->accounting);
        *target = (struct tool_target){.generation = selected->generation};
    }
    struct cpu_rise rise = cpu_accounting_advance(&target->accounting, tools->selection, index);
    uint64_t seen_ns = rise.user_ns + rise.system_ns;
    uint64_t unstolen_ns = quantity_rise(quantity_or_zero(reading->stolen_ns), reading->cpu_ns);
    uint64_t cpu_ns = reading->cpu_ns == UNMEASURED ? seen_ns : quantity_rise(target->cpu_ns, unstolen_ns);
    target->cpu_ns += cpu_ns;
    /* The collector waits for its COMMAND, and so learns the rest. */
    bool is_waited_for = selected->kind == TARGET_COMMAND && selected->inherits;
    bool may_lack = rise.may_lack || (rise.by_process && reading->peak_processes > reading->processes);
    bool lacks = may_lack && !is_waited_for && seen_ns + SLACK_NS + cpu_ns / 10 < cpu_ns;
    uint64_t running_ns = lacks ? seen_ns : cpu_ns;
    perf_fold(&target->user, &(struct perf_value){0}, (struct perf_value){rise.user_ns, cpu_ns, running_ns});
    perf_fold(&target->system, &(struct perf_value){0},
              (struct perf_value){rise.system_ns, cpu_ns, running_ns});
}

static void replace_counts(const struct tool_events *tools, size_t index, struct target_reading *reading)
{
    const struct tool_target *target = &tools->targets.items[index];
    uint64_t span_ns = reading->watched_ns;
    for (size_t i = 0; i < reading->events.count; i++) {
        enum event_tool tool = tools->plan->events.items[i].encoding.tool;
        if (tool == TOOL_DURATION)
            reading->events.items[i] = (struct reading){EVENT_COUNTED, span_ns, span_ns, span_ns, span_ns, 0};
        else if (tool != TOOL_NONE && reading->events.items[i].status == EVENT_COUNTED)
            reading->events.items[i] = tool == TOOL_USER_TIME ? target->user : target->system;
        VEC_EACH(process, &reading->by_process)
            if (tool != TOOL_NONE)
                process->events.items[i] = (struct reading){.status = EVENT_NOT_COUNTED};
    }
}

void tool_events_read(struct tool_events *tools, struct guest_reading *reading)
{
    struct target_reading *next = reading->targets.items;
    for (size_t i = 0; tools && i < tools->targets.count; i++) {
        if (selection_target(tools->selection, i)->vacant)
            continue;
        if (tools->needs_accounting)
            advance(tools, i, next);
        replace_counts(tools, i, next++);
    }
}
