#include "analysis/host_sums.h"

#include "analysis/count.h"
#include "base/text.h"

void host_sums_release(struct host_reading *copy)
{
    VEC_FREE(&copy->events);
    VEC_FREE(&copy->by_vcpu);
}

void host_sums_keep(struct host_reading *copy, const struct host_reading *reading)
{
    struct host_reading old = *copy;
    *copy = *reading;
    VEC_UNSHARE(&copy->events);
    VEC_UNSHARE(&copy->by_vcpu);
    host_sums_release(&old);
}

void host_sums_between(struct host_snapshot *rise, const struct host_reading *before,
                       const struct host_reading *now)
{
    *rise = (struct host_snapshot){
        .vcpu_run_ns = quantity_rise(before->vcpu_run_ns, now->vcpu_run_ns),
        .vcpu_wait_ns = quantity_rise(before->vcpu_wait_ns, now->vcpu_wait_ns),
        .vmm_run_ns = quantity_rise(before->vmm_run_ns, now->vmm_run_ns),
        .throttled_ns = quantity_rise(before->throttled_ns, now->throttled_ns),
    };
    VEC_EACH(event, &now->events) {
        struct host_event_reading earlier = {0};
        VEC_EACH(candidate, &before->events)
            if (text_equal(candidate->name, event->name))
                earlier = *candidate;
        struct host_event_count *count = VEC_ADD(&rise->events);
        TEXT_COPY(count->name, event->name);
        count->guest = count_between(&earlier.guest, &event->guest);
        count->host = count_between(&earlier.host, &event->host);
    }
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
    sum->vcpu_run_ns = sum->vcpu_wait_ns = sum->vmm_run_ns = UNMEASURED;
}

static struct host_event_count *event_sum(struct host_snapshot *sum, const char *name)
{
    VEC_EACH(event, &sum->events)
        if (text_equal(event->name, name))
            return event;
    struct host_event_count *event = VEC_ADD(&sum->events);
    TEXT_COPY(event->name, name);
    event->guest = event->host = count_sum_start();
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

static void add_thread_times(struct host_snapshot *sum, const struct host_snapshot *part)
{
    if (sum->vcpu_run_ns == UNMEASURED)
        sum->vcpu_run_ns = sum->vcpu_wait_ns = sum->vmm_run_ns = 0;
    sum->vcpu_run_ns = add_time(sum->vcpu_run_ns, part->vcpu_run_ns);
    sum->vcpu_wait_ns = add_time(sum->vcpu_wait_ns, part->vcpu_wait_ns);
    sum->vmm_run_ns = add_time(sum->vmm_run_ns, part->vmm_run_ns);
    VEC_EACH(vcpu, &part->by_vcpu) {
        struct vcpu_times *total = vcpu_sum(sum, vcpu->vcpu);
        total->run_ns = add_time(total->run_ns, vcpu->run_ns);
        total->wait_ns = add_time(total->wait_ns, vcpu->wait_ns);
    }
}

void host_sums_add(struct host_snapshot *sum, const struct host_snapshot *part)
{
    bool timed = part->vcpu_run_ns != UNMEASURED;
    if (timed)
        add_thread_times(sum, part);
    /* A VM that ends takes its cgroup with it, like its threads. */
    bool ended = !timed && sum->vcpu_run_ns != UNMEASURED;
    if (!ended || part->throttled_ns != UNMEASURED)
        sum->throttled_ns = add_time(sum->throttled_ns, part->throttled_ns);
    VEC_EACH(event, &part->events) {
        struct host_event_count *total = event_sum(sum, event->name);
        count_sum_add(&total->guest, &event->guest);
        count_sum_add(&total->host, &event->host);
    }
}

void host_sums_finish(struct host_snapshot *sum)
{
    VEC_EACH(event, &sum->events) {
        count_sum_finish(&event->guest);
        count_sum_finish(&event->host);
    }
}
