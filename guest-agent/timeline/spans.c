#include "timeline/spans.h"

void spans_deinit(struct spans *spans)
{
    timeline_deinit(&spans->timeline);
    VEC_FREE(&spans->cpus);
}

void spans_add_cpu(struct spans *spans, uint32_t cpu, uint64_t start_ns)
{
    *VEC_ADD(&spans->timeline.cpus) = (struct timeline_cpu){.cpu = cpu, .start_ns = start_ns};
    VEC_ADD(&spans->cpus)->pid = SPANS_NO_PID;
}

static uint64_t end_of(const struct timeline_cpu *cpu)
{
    return cpu->spans.count ? cpu->spans.items[cpu->spans.count - 1].end_ns : cpu->start_ns;
}

static void extend(struct spans *spans, size_t index, uint64_t end_ns, uint32_t pid)
{
    struct timeline_cpu *cpu = &spans->timeline.cpus.items[index];
    if (end_ns <= end_of(cpu))
        return;
    /* The remaining room is reserved for one last span per CPU, which covers all the remaining time. */
    bool is_full = spans->count + spans->cpus.count >= TIMELINE_SPANS_MAX;
    uint32_t owner = is_full || pid == SPANS_NO_PID ? OWNER_UNKNOWN
                                                    : spans->owner_of(spans->context, pid, &spans->timeline);

    if (cpu->spans.count && cpu->spans.items[cpu->spans.count - 1].owner == owner) {
        cpu->spans.items[cpu->spans.count - 1].end_ns = end_ns;
        return;
    }
    VEC_PUSH(&cpu->spans, ((struct timeline_span){end_ns, owner}));
    spans->count++;
}

void spans_switch(struct spans *spans, size_t index, uint64_t time_ns, uint32_t from_pid, uint32_t to_pid)
{
    struct spans_cpu *cpu = &spans->cpus.items[index];
    /* An exited task has no pid at its last switch, so prefer the pid that we remembered. */
    extend(spans, index, time_ns, cpu->pid != SPANS_NO_PID || cpu->has_gap ? cpu->pid : from_pid);
    *cpu = (struct spans_cpu){.pid = to_pid};
}

void spans_gap(struct spans *spans, size_t index)
{
    spans->cpus.items[index] = (struct spans_cpu){.pid = SPANS_NO_PID, .has_gap = true};
}

void spans_finish(struct spans *spans, uint64_t now_ns)
{
    for (size_t i = 0; i < spans->cpus.count; i++)
        extend(spans, i, now_ns, spans->cpus.items[i].pid);
}

void spans_restart(struct spans *spans)
{
    VEC_EACH(cpu, &spans->timeline.cpus) {
        cpu->start_ns = end_of(cpu);
        VEC_FREE(&cpu->spans);
    }
    spans->timeline.targets.count = 0;
    spans->count = 0;
}
