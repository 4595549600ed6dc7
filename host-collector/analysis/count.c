#include "analysis/count.h"

struct count count_unread(enum event_status status)
{
    return (struct count){.value = UNMEASURED, .status = MAX(status, EVENT_NOT_COUNTED)};
}

bool count_went_back(const struct reading *before, const struct reading *now)
{
    return now->raw < before->raw || now->scaled < before->scaled || now->enabled_ns < before->enabled_ns ||
           now->running_ns < before->running_ns || now->unscheduled_ns < before->unscheduled_ns;
}

/* Stretches a value that stands for all of the enabled time but the unscheduled part over the whole of it. */
static uint64_t extrapolate(uint64_t value, uint64_t enabled_ns, uint64_t unscheduled_ns)
{
    if (unscheduled_ns == 0 || unscheduled_ns >= enabled_ns)
        return value;
    unsigned __int128 stretched = (unsigned __int128)value * enabled_ns / (enabled_ns - unscheduled_ns);
    return (uint64_t)MIN(stretched, (unsigned __int128)QUANTITY_MAX);
}

static double coverage_of(const struct count *count)
{
    return count->running_ns >= count->enabled_ns ? 1 : (double)count->running_ns / (double)count->enabled_ns;
}

struct count count_between(const struct reading *before, const struct reading *now)
{
    if (now->status != EVENT_COUNTED || count_went_back(before, now))
        return count_unread(now->status);
    struct count count = {.enabled_ns = now->enabled_ns - before->enabled_ns};
    count.running_ns = MIN(now->running_ns - before->running_ns, count.enabled_ns);
    count.coverage = coverage_of(&count);
    if (count.running_ns == count.enabled_ns) {
        /* If neither time rose, the target did not run: that is a true 0. */
        count.status = EVENT_COUNTED;
        count.value = now->raw - before->raw;
    } else if (count.running_ns == 0) {
        count.status = EVENT_NOT_COUNTED;
        count.value = UNMEASURED;
        count.unscheduled_ns = count.enabled_ns;
    } else {
        count.status = EVENT_SCALED;
        count.value = extrapolate(now->scaled - before->scaled, count.enabled_ns,
                                  now->unscheduled_ns - before->unscheduled_ns);
    }
    return count;
}

struct count count_sum_start(void)
{
    return (struct count){.value = UNMEASURED, .status = EVENT_COUNTED};
}

void count_sum_add(struct count *sum, const struct count *part)
{
    sum->value = quantity_add(sum->value, part->value);
    sum->enabled_ns = quantity_add(sum->enabled_ns, part->enabled_ns);
    sum->running_ns = quantity_add(sum->running_ns, part->running_ns);
    sum->unscheduled_ns = quantity_add(sum->unscheduled_ns, part->unscheduled_ns);
    /* An interval that had no counter is multiplexing at a coarser grain, and is scaled for like it. */
    enum event_status status = part->unscheduled_ns ? EVENT_SCALED : part->status;
    sum->status = MAX(sum->status, status);
}

void count_sum_finish(struct count *sum)
{
    bool never_ran = sum->enabled_ns > 0 && sum->running_ns == 0;
    if (sum->status >= EVENT_NOT_COUNTED || sum->value == UNMEASURED || never_ran) {
        sum->status = MAX(sum->status, EVENT_NOT_COUNTED);
        sum->value = UNMEASURED;
        sum->coverage = 0;
        return;
    }
    sum->value = extrapolate(sum->value, sum->enabled_ns, sum->unscheduled_ns);
    sum->coverage = coverage_of(sum);
}

void count_multiply(struct count *count, uint64_t factor)
{
    if (factor > 1 && count->value != UNMEASURED)
        count->value = count->value > QUANTITY_MAX / factor ? QUANTITY_MAX : count->value * factor;
}
