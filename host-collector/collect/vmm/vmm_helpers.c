#include "collect/vmm/vmm_helpers.h"

#include "base/file.h"
#include "base/text.h"

enum {
    HELPERS_MAX = 32,
    /* They are read only after the VMM has run for one part in this many, so an idle VM costs nothing. */
    LEAST_RUN_DIVISOR = 1000,
};

void vmm_helpers_deinit(struct vmm_helpers *helpers)
{
    VEC_FREE(&helpers->threads);
    VEC_FREE(&helpers->last);
    list_total_deinit(&helpers->times);
    list_total_deinit(&helpers->waited_for);
}

static void read_times(struct vmm_helpers *helpers, int tasks)
{
    struct list now = {0};
    VEC_EACH(thread, &helpers->threads) {
        char text[96], *rest;
        if ((thread->role == THREAD_VHOST_WORKER
                 ? file_read(text, sizeof text, "/proc/%d/schedstat", thread->tid)
                 : file_read_at(tasks, text, sizeof text, "%d/schedstat", thread->tid)) <= 0)
            continue;
        struct list_row row = {ROW_THREAD, (uint64_t)thread->tid, .amount = strtoull(text, &rest, 10)};
        row.figures[THREAD_WAIT_NS] = strtoull(rest, NULL, 10);
        TEXT_COPY(row.name, thread->helper_name);
        VEC_PUSH(&now, row);
    }
    struct list rises = list_take_rises(&helpers->last, now);
    VEC_EACH(rise, &rises)
        list_total_add(&helpers->times, rise);
    VEC_FREE(&rises);
}

void vmm_helpers_follow(struct vmm_helpers *helpers, const struct host_survey *survey, int tasks)
{
    size_t known = helpers->threads.count;
    helpers->threads.count = 0;
    VEC_EACH(thread, &survey->threads)
        if (thread->helper_name[0] && helpers->threads.count < HELPERS_MAX)
            VEC_PUSH(&helpers->threads, *thread);
    if (helpers->threads.count > known)
        read_times(helpers, tasks);
}

void vmm_helpers_charge(struct vmm_helpers *helpers, struct list_row holder)
{
    if (holder.kind == ROW_KERNEL && !holder.name[0])
        TEXT_COPY(holder.name, "idle");
    list_add_holder(&helpers->waited_for.rows, &holder);
}

void vmm_helpers_read(struct vmm_helpers *helpers, int tasks, uint64_t span_ns, struct host_reading *reading)
{
    uint64_t run_ns = quantity_or_zero(reading->vmm_run_ns);
    if (quantity_rise(helpers->vmm_run_ns, run_ns) > span_ns / LEAST_RUN_DIVISOR)
        read_times(helpers, tasks);
    helpers->vmm_run_ns = run_ns;
    list_total_read(&helpers->times, helpers->threads.count && reading->vmm_run_ns != UNMEASURED,
                    &reading->vmm_threads);
    list_total_read(&helpers->waited_for, reading->waited_for.is_measured, &reading->vmm_waited_for);
}
