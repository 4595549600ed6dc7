#include "analysis/merge/host_sums.h"

#include "analysis/count.h"
#include "analysis/figures.h"
#include "analysis/suspect.h"
#include "base/text.h"

void host_sums_release(struct host_reading *copy)
{
    VEC_FREE(&copy->events);
    VEC_FREE(&copy->by_vcpu);
    lists_release(copy->lists, HOST_LIST_COUNT);
}

void host_sums_keep(struct host_reading *copy, const struct host_reading *reading)
{
    struct host_reading old = *copy;
    *copy = *reading;
    VEC_UNSHARE(&copy->events);
    VEC_UNSHARE(&copy->by_vcpu);
    lists_unshare(copy->lists, HOST_LIST_COUNT);
    host_sums_release(&old);
}

void host_sums_between(struct host_snapshot *rise, const struct host_reading *before,
                       const struct host_reading *now)
{
    *rise = (struct host_snapshot){0};
    FIGURES_EACH_OF(figure, SOURCE_HOST)
        *figure_in_snapshot(figure, rise) =
            quantity_rise(*figure_in_reading(figure->id, before), *figure_in_reading(figure->id, now));
    lists_between(rise->lists, before->lists, now->lists, HOST_LIST_COUNT);
    if (rise->vcpu_wait_ns == UNMEASURED)
        VEC_FREE(&rise->waited_for);
    if (rise->halt_poll_ns != UNMEASURED)
        rise->halt_poll_ns =
            rise->vcpu_run_ns == UNMEASURED ? UNMEASURED : MIN(rise->halt_poll_ns, rise->vcpu_run_ns);
    bool pmu_miscounts = false;
    VEC_EACH(event, &now->events) {
        struct host_event_reading earlier = {0};
        VEC_EACH(candidate, &before->events)
            if (text_equal(candidate->name, event->name))
                earlier = *candidate;
        struct host_event_count *count = VEC_ADD(&rise->events);
        event_name_key(event->name, count->name);
        count->meaning = event_name_meaning(event->name);
        count->is_default = event->is_default;
        count->is_unsplit = event->is_unsplit;
        count->guest = count_between(&earlier.guest, &event->guest);
        count->host = count_between(&earlier.host, &event->host);
        count->both =
            event->is_unsplit ? count_between(&earlier.both, &event->both) : count_unread(EVENT_NOT_COUNTED);
        pmu_miscounts |= event->pmu_miscounts;
    }
    suspect_mark_host(rise, pmu_miscounts);
    VEC_EACH(vcpu, &now->by_vcpu) {
        /* A vCPU that is new has started from zero; one that is only newly known has not. */
        struct vcpu_times earlier = {0};
        if (before->vcpu_run_ns == UNMEASURED)
            earlier.run_ns = earlier.wait_ns = UNMEASURED;
        VEC_EACH(candidate, &before->by_vcpu)
            if (candidate->vcpu == vcpu->vcpu)
                earlier = *candidate;
        *VEC_ADD(&rise->by_vcpu) =
            (struct vcpu_times){vcpu->vcpu, quantity_rise(earlier.run_ns, vcpu->run_ns),
                                quantity_rise(earlier.wait_ns, vcpu->wait_ns)};
    }
}

void host_sums_start(struct host_snapshot *sum)
{
    FIGURES_EACH_OF(figure, SOURCE_HOST)
        *figure_in_snapshot(figure, sum) = figure->total == TOTAL_WHOLE_SPAN ? 0 : UNMEASURED;
}

static struct host_event_count *event_sum(struct host_snapshot *sum, const struct host_event_count *part)
{
    VEC_EACH(event, &sum->events)
        if (text_equal(event->name, part->name))
            return event;
    struct host_event_count *event = VEC_ADD(&sum->events);
    *event = *part;
    event->guest = event->host = event->both = count_sum_start();
    return event;
}

static struct vcpu_times *vcpu_sum(struct host_snapshot *sum, uint32_t number)
{
    VEC_EACH(vcpu, &sum->by_vcpu)
        if (vcpu->vcpu == number)
            return vcpu;
    struct vcpu_times *vcpu = VEC_ADD(&sum->by_vcpu);
    *vcpu = (struct vcpu_times){.vcpu = number};
    return vcpu;
}

/* A sum that left out an interval would pass for that of the whole span. */
static uint64_t add_time(uint64_t sum, uint64_t part)
{
    return sum == UNMEASURED || part == UNMEASURED ? UNMEASURED : quantity_add(sum, part);
}

static void add_figures(struct host_snapshot *sum, const struct host_snapshot *part,
                        bool has_gap[FIGURE_COUNT])
{
    bool is_timed = part->vcpu_run_ns != UNMEASURED, was_timed = sum->vcpu_run_ns != UNMEASURED;
    FIGURES_EACH_OF(figure, SOURCE_HOST) {
        uint64_t *total = figure_in_snapshot(figure, sum), value = *figure_in_snapshot(figure, part);
        if (figure->total == TOTAL_SUM) {
            *total = quantity_add(*total, value);
        } else if (figure->total == TOTAL_THREAD_TIME) {
            if (is_timed)
                *total = add_time(was_timed ? *total : 0, value);
        } else if (value == UNMEASURED && was_timed && !is_timed) {
            /* A VM that ends takes its cgroup with it, like its threads. It is a gap only if more follows. */
            has_gap[figure->id] = true;
        } else {
            *total = has_gap[figure->id] ? UNMEASURED : add_time(*total, value);
        }
    }
}

static void add_vcpu_times(struct host_snapshot *sum, const struct host_snapshot *part)
{
    VEC_EACH(vcpu, &part->by_vcpu) {
        struct vcpu_times *total = vcpu_sum(sum, vcpu->vcpu);
        total->run_ns = add_time(total->run_ns, vcpu->run_ns);
        total->wait_ns = add_time(total->wait_ns, vcpu->wait_ns);
    }
}

void host_sums_add(struct host_snapshot *sum, const struct host_snapshot *part, bool has_gap[FIGURE_COUNT])
{
    add_figures(sum, part, has_gap);
    lists_add(sum->lists, part->lists, HOST_LIST_COUNT);
    if (part->vcpu_run_ns != UNMEASURED)
        add_vcpu_times(sum, part);
    VEC_EACH(event, &part->events) {
        struct host_event_count *total = event_sum(sum, event);
        count_sum_add(&total->guest, &event->guest);
        count_sum_add(&total->host, &event->host);
        count_sum_add(&total->both, &event->both);
    }
}

/* The times in which others left the counters to the host are no fair sample, so they must be the most. */
static void finish_count(struct count *sum)
{
    if (sum->unscheduled_ns > sum->enabled_ns / 2)
        sum->status = MAX(sum->status, EVENT_NOT_COUNTED);
    count_sum_finish(sum);
}

void host_sums_finish(struct host_snapshot *sum)
{
    lists_sort(sum->lists, HOST_LIST_COUNT);
    VEC_EACH(event, &sum->events) {
        finish_count(&event->guest);
        finish_count(&event->host);
        finish_count(&event->both);
    }
}
