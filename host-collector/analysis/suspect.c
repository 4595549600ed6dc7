#include "analysis/suspect.h"

#include <ctype.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"

/* Less time on a counter than this tells nothing. */
#define SHORTEST_NS (5 * NS_PER_MS)
/*
 * One instruction in this time is "next to none". A process that does nothing but exit to the VMM retires one
 * in some microseconds, and the timer's interrupts alone retire more. A counter that has lost its hardware
 * still gets the few instructions that KVM emulates, so 0 would be too strict.
 */
#define SLOWEST_NS 100000

struct event_class {
    bool hardware;
    bool steady;    /* cycles or instructions, which nothing can run without */
    bool all_modes; /* user and kernel */
};

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (strcasecmp(name, *names) == 0)
            return true;
    return false;
}

static bool needs_pmu(const char *name)
{
    static const char *const software[] = {"cpu-clock",        "task-clock",
                                           "page-faults",      "faults",
                                           "minor-faults",     "major-faults",
                                           "context-switches", "cs",
                                           "migrations",       "cpu-migrations",
                                           "alignment-faults", "emulation-faults",
                                           "cgroup-switches",  NULL};
    if (strchr(name, '/'))
        return text_after(name, "cpu/") || text_after(name, "cpu_") || text_after(name, "arm");
    if (is_among(name, software) || strncasecmp(name, "PERF_COUNT_SW_", strlen("PERF_COUNT_SW_")) == 0)
        return false;
    /* Tracepoints are in lower case, and libpfm4's events in upper case or after "pmu::". */
    return !strchr(name, ':') || strstr(name, "::") || isupper((unsigned char)name[0]);
}

static struct event_class classify(const char *typed)
{
    static const char *const steady[] = {"cycles",
                                         "cpu-cycles",
                                         "instructions",
                                         "ref-cycles",
                                         "PERF_COUNT_HW_CPU_CYCLES",
                                         "PERF_COUNT_HW_INSTRUCTIONS",
                                         "PERF_COUNT_HW_REF_CPU_CYCLES",
                                         NULL};
    char name[EVENT_NAME_SIZE], modifiers[EVENT_NAME_SIZE] = "";
    TEXT_COPY(name, typed);
    for (char *colon; (colon = strrchr(name, ':')) && !colon[1 + strspn(colon + 1, "ukhIpPD")]; *colon = '\0')
        TEXT_APPEND(modifiers, "%s", colon + 1);
    bool all_modes = !strpbrk(modifiers, "ukh") || (strchr(modifiers, 'u') && strchr(modifiers, 'k'));
    return (struct event_class){needs_pmu(name), is_among(name, steady), all_modes};
}

static bool has_value(const struct count *count)
{
    return count->value != UNMEASURED && count->status <= EVENT_SUSPECT;
}

/* The time for which the target was on a CPU and the event on a counter. A CPU's events also run while it
 * idles. */
static double counted_ns(const struct target_snapshot *target, const struct count *count)
{
    if (!has_value(count) || target->cpu_ns == UNMEASURED || count->running_ns == UNMEASURED)
        return 0;
    return MIN((double)target->cpu_ns * count->coverage, (double)count->running_ns);
}

static bool is_next_to_none(const struct target_snapshot *target, const struct count *count)
{
    double ns = counted_ns(target, count);
    return ns >= SHORTEST_NS && (double)count->value * count->coverage < ns / SLOWEST_NS;
}

static bool is_contradicted(const struct target_snapshot *target, bool by_one_mode)
{
    VEC_EACH(event, &target->events) {
        if (!is_next_to_none(target, &event->count))
            continue;
        struct event_class class = classify(event->name);
        if (class.steady && (class.all_modes || by_one_mode))
            return true;
    }
    return false;
}

static void mark(struct target_snapshot *target, struct event_count *event)
{
    event->count.status = EVENT_SUSPECT;
    VEC_EACH(process, &target->by_process) {
        VEC_EACH(share, &process->events) {
            if (text_equal(share->name, event->name) && has_value(&share->count))
                share->count.status = EVENT_SUSPECT;
        }
    }
}

void suspect_mark(struct target_snapshot *interval, const struct vpmu_state *vpmu)
{
    bool distrusted = vpmu->status == VPMU_MISCOUNTING;
    if (!distrusted && !is_contradicted(interval, false))
        return;
    VEC_EACH(event, &interval->events) {
        const struct count *count = &event->count;
        bool ran = has_value(count) && count->running_ns > 0;
        if ((distrusted ? ran : is_next_to_none(interval, count)) && classify(event->name).hardware)
            mark(interval, event);
    }
}

bool suspect_doubts(const struct target_snapshot *interval)
{
    VEC_EACH(event, &interval->events) {
        if (event->count.status == EVENT_SUSPECT)
            return true;
    }
    return is_contradicted(interval, true);
}
