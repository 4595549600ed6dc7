#include "collect/exits/ring_counter.h"

#include "base/scope.h"
#include "perf/counter.h"

void ring_counter_deinit(struct ring_counter *counter)
{
    VEC_EACH(fd, &counter->fds)
        close(*fd);
    VEC_FREE(&counter->fds);
    VEC_FREE(&counter->open_exits);
}

uint64_t ring_counter_total(const struct ring_counter *counter)
{
    uint64_t total = 0;
    VEC_EACH(fd, &counter->fds) {
        struct perf_value value;
        if (perf_read(*fd, &value) == 0)
            total += value.raw;
    }
    return quantity_rise(counter->baseline, total);
}

void ring_counter_take(struct ring_counter *counter, struct exit_tally *tally, const struct exit_event *event)
{
    if (event->type == EXIT_EVENT_GAP) {
        counter->gap_ns = MAX(counter->gap_ns, event->time_ns);
        return;
    }
    size_t thread = exit_tally_thread(tally, event->tid);
    while (counter->open_exits.count <= thread)
        (void)VEC_ADD(&counter->open_exits);
    struct open_exit *open = &counter->open_exits.items[thread];

    if (event->type == EXIT_EVENT_EXIT) {
        *open = (struct open_exit){event->time_ns, exit_tally_reason(tally, event->key)};
        exit_tally_count(tally, open->reason, thread, 1);
        return;
    }
    /* Across a gap, this entry may be that of a later exit. */
    if (tally->timed && open->time_ns > counter->gap_ns)
        exit_tally_time(tally, open->reason, quantity_rise(open->time_ns, event->time_ns));
    open->time_ns = 0;
}
