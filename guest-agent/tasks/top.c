#include "tasks/top.h"

#include "base/clock.h"
#include "base/text.h"

/* To replace a name, another must use 1.5 times its CPU time, plus 0.5% of one CPU. */
enum {
    MARGIN_DIVISOR = 200,
    ADDED_NAMES_MAX = 256
};

const char *top_name(struct tracked_process *process, char name[PROCESS_NAME_SIZE])
{
    const char *container = process_container(process);
    text_copy(name, PROCESS_NAME_SIZE, container[0] ? container : process_name(process));
    if (process->kernel_thread)
        name[strcspn(name, "/")] = '\0';
    return name;
}

void top_meter_deinit(struct top_meter *meter)
{
    map_deinit(&meter->cpu_ns);
    VEC_FREE(&meter->added);
}

static uint64_t key_of(const struct tracked_process *process)
{
    return map_hash((uint64_t)process->pid, &process->start_ns, sizeof process->start_ns);
}

/* A map cannot hold 0, so each time is stored plus one. */
static uint64_t recent_time(const struct top_meter *meter, const struct tracked_process *process,
                            uint64_t cpu_ns)
{
    uint64_t before = (uintptr_t)map_get(&meter->cpu_ns, key_of(process));
    return before ? quantity_rise(before - 1, cpu_ns) : cpu_ns;
}

void top_meter_note_exit(struct top_meter *meter, struct tracked_process *process, uint64_t cpu_ns)
{
    top_meter_add(meter, process, recent_time(meter, process, cpu_ns));
}

void top_meter_add(struct top_meter *meter, struct tracked_process *process, uint64_t ns)
{
    struct top_load load = {.recent_ns = ns};
    if (!load.recent_ns || !top_name(process, load.name)[0])
        return;
    VEC_EACH(known, &meter->added) {
        if (text_equal(known->name, load.name)) {
            known->recent_ns += load.recent_ns;
            return;
        }
    }
    if (meter->added.count < ADDED_NAMES_MAX)
        VEC_PUSH(&meter->added, load);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct top_load *)left)->name, ((const struct top_load *)right)->name);
}

static void join_equal_names(top_load_vec *loads)
{
    VEC_SORT(loads, compare_names);
    size_t kept = 0;
    VEC_EACH(load, loads) {
        struct top_load *last = kept ? &loads->items[kept - 1] : NULL;
        if (last && text_equal(last->name, load->name)) {
            last->recent_ns += load->recent_ns;
            last->total_ns += load->total_ns;
        } else {
            loads->items[kept++] = *load;
        }
    }
    loads->count = kept;
}

uint64_t top_meter_measure(struct top_meter *meter, const struct map *processes, bool with_history,
                           top_load_vec *loads)
{
    struct top_meter next = {.measured_ns = clock_monotonic_ns()};
    uint64_t span_ns = next.measured_ns - meter->measured_ns;
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(processes, &cursor));) {
        struct tracked_process *process = entry->value;
        struct top_load load = {.total_ns = process_cpu_ns(process)};
        if (load.total_ns == UNMEASURED || !top_name(process, load.name)[0])
            continue;
        map_put(&next.cpu_ns, key_of(process), (void *)(uintptr_t)(load.total_ns + 1));
        load.recent_ns = recent_time(meter, process, load.total_ns);
        uint64_t age_ns = MAX(quantity_rise(process->start_ns, next.measured_ns), NS_PER_SECOND);
        if (with_history)
            load.recent_ns += (uint64_t)((double)load.total_ns * (double)span_ns / (double)age_ns);
        VEC_PUSH(loads, load);
    }
    VEC_EACH(load, &meter->added)
        VEC_PUSH(loads, *load);
    join_equal_names(loads);
    top_meter_deinit(meter);
    *meter = next;
    return span_ns;
}

static int busiest_first(const void *left, const void *right)
{
    const struct top_load *one = left, *other = right;
    if (one->recent_ns != other->recent_ns)
        return one->recent_ns > other->recent_ns ? -1 : 1;
    if (one->total_ns != other->total_ns)
        return one->total_ns > other->total_ns ? -1 : 1;
    return compare_names(left, right);
}

/* The load that a name must exceed to take this slot, or -1 if the slot is vacant. */
static int64_t load_to_replace(const char *slot, const top_load_vec *loads, uint64_t span_ns)
{
    VEC_EACH(load, loads)
        if (text_equal(load->name, slot))
            return (int64_t)(load->recent_ns + load->recent_ns / 2 + span_ns / MARGIN_DIVISOR);
    return slot[0] ? 0 : -1;
}

void top_rank(char (*slots)[PROCESS_NAME_SIZE], size_t count, top_load_vec *loads, uint64_t span_ns)
{
    VEC_SORT(loads, busiest_first);
    for (size_t rank = 0; rank < MIN(count, loads->count); rank++) {
        const struct top_load *load = &loads->items[rank];
        size_t weakest = 0;
        int64_t least = INT64_MAX;
        bool has_slot = false;
        for (size_t i = 0; i < count; i++)
            has_slot |= text_equal(slots[i], load->name);
        for (size_t i = 0; !has_slot && i < count; i++) {
            int64_t threshold = load_to_replace(slots[i], loads, span_ns);
            if (threshold < least) {
                least = threshold;
                weakest = i;
            }
        }
        if (!has_slot && (int64_t)load->recent_ns > least)
            memcpy(slots[weakest], load->name, PROCESS_NAME_SIZE);
    }
}
