#include "select/top.h"

#include "base/clock.h"
#include "base/text.h"

/* Clearly busier is half as busy again, and more by this share of one CPU. */
enum {
    MARGIN_DIVISOR = 200
};

const char *top_name(struct process *process, char name[PROCESS_NAME_SIZE])
{
    text_copy(name, PROCESS_NAME_SIZE, process_name(process));
    if (process->kernel_thread)
        name[strcspn(name, "/")] = '\0';
    return name;
}

void top_meter_deinit(struct top_meter *meter)
{
    map_deinit(&meter->cpu_ns);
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
        struct process *process = entry->value;
        struct top_load load = {.total_ns = process_cpu_ns(process)};
        if (load.total_ns == UNMEASURED || !top_name(process, load.name)[0])
            continue;
        /* A map holds no 0, so times are kept one too high. */
        uint64_t key = map_hash(entry->key, &process->born_ns, sizeof process->born_ns);
        uint64_t before = (uintptr_t)map_get(&meter->cpu_ns, key);
        map_put(&next.cpu_ns, key, (void *)(uintptr_t)(load.total_ns + 1));
        load.recent_ns = before ? quantity_rise(before - 1, load.total_ns) : load.total_ns;
        uint64_t age_ns = MAX(quantity_rise(process->born_ns, next.measured_ns), NS_PER_SECOND);
        if (with_history)
            load.recent_ns += (uint64_t)((double)load.total_ns * (double)span_ns / (double)age_ns);
        VEC_PUSH(loads, load);
    }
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

/* The load that a name must exceed to take the place, or -1 if any will do. */
static int64_t price_of(const char *place, const top_load_vec *loads, uint64_t span_ns)
{
    VEC_EACH(load, loads)
        if (text_equal(load->name, place))
            return (int64_t)(load->recent_ns + load->recent_ns / 2 + span_ns / MARGIN_DIVISOR);
    return place[0] ? 0 : -1;
}

void top_rank(char (*places)[PROCESS_NAME_SIZE], size_t count, top_load_vec *loads, uint64_t span_ns)
{
    VEC_SORT(loads, busiest_first);
    for (size_t rank = 0; rank < MIN(count, loads->count); rank++) {
        const struct top_load *load = &loads->items[rank];
        size_t cheapest = 0;
        int64_t least = INT64_MAX;
        bool placed = false;
        for (size_t i = 0; i < count; i++)
            placed |= text_equal(places[i], load->name);
        for (size_t i = 0; !placed && i < count; i++) {
            int64_t price = price_of(places[i], loads, span_ns);
            if (price < least) {
                least = price;
                cheapest = i;
            }
        }
        if (!placed && (int64_t)load->recent_ns > least)
            memcpy(places[cheapest], load->name, PROCESS_NAME_SIZE);
    }
}
