#include <math.h>

#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "analysis/exit_overhead.h"
#include "analysis/figures.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/text/formats.h"

enum {
    COUNT_WIDTH = 20,
    NAME_WIDTH = 24,
    REASONS_PER_TARGET = 3,
    DETAILS_SHOWN = 5
};

/* Writes the start of a row: a count, a name, and the count's share of all exits. */
static void write_share(FILE *file, const struct exits *exits, uint64_t count, const char *name)
{
    char number[TEXT_NUMBER_SIZE], share[FIGURE_TEXT_SIZE];
    fprintf(file, "%*s     %-*s %6s", COUNT_WIDTH, text_thousands(count, number),
            text_field_width(name, NAME_WIDTH), name,
            figure_format(UNIT_SHARE, derived_ratio(count, exits->total), share));
}

static void write_reason(FILE *file, const struct exits *exits, const struct exit_reason *reason)
{
    write_share(file, exits, reason->count, reason->name);
    const uint64_t times[] = {reason->time_ns, exit_reason_percentile(reason, 0.5),
                              exit_reason_percentile(reason, 0.99)};
    for (size_t i = 0; i < ARRAY_COUNT(times) && reason->time_ns != UNMEASURED; i++) {
        char text[TEXT_NUMBER_SIZE];
        fprintf(file, " %9s", times[i] == UNMEASURED ? "-" : text_duration(times[i], text));
    }
    fputc('\n', file);
    for (size_t i = 0; i < MIN(reason->details.count, (size_t)DETAILS_SHOWN); i++) {
        char count[TEXT_NUMBER_SIZE], access[CULPRIT_TEXT_SIZE];
        fprintf(file, "%*s       %s\n", COUNT_WIDTH, text_thousands(reason->details.items[i].amount, count),
                culprit_describe(&reason->details.items[i], access));
    }
}

static void write_reasons(FILE *file, const struct exits *exits, bool idle)
{
    bool first = true;
    VEC_EACH(reason, &exits->reasons) {
        if (exit_reason_is_idle(reason->name) != idle)
            continue;
        if (first) {
            fprintf(file, "%*s     %-*s %6s", COUNT_WIDTH, idle ? "idle" : "overhead", NAME_WIDTH, "reason",
                    "share");
            if (reason->time_ns != UNMEASURED)
                fprintf(file, " %9s %9s %9s", idle ? "asleep" : "time", "~p50", "~p99");
            fputc('\n', file);
        }
        first = false;
        write_reason(file, exits, reason);
    }
}

static void write_remainder(FILE *file, const struct exits *exits, uint64_t count, const char *name)
{
    write_share(file, exits, count, name);
    fputc('\n', file);
}

static void write_attribution(FILE *file, const struct vm_snapshot *vm)
{
    const struct exits *exits = &vm->exits;
    char text[TEXT_NUMBER_SIZE];
    fputs("\n  Exits by what was running in the guest", file);
    if (exits->clock_error_ns != UNMEASURED)
        fprintf(file, " (clocks aligned to within %s)", text_duration(exits->clock_error_ns, text));
    fputs(":\n", file);
    VEC_EACH(target, &exits->by_target) {
        if (!target->reasons.count && !vm_snapshot_target(vm, target->name))
            continue;
        write_share(file, exits, exit_reasons_total(&target->reasons), target->name);
        for (size_t i = 0; i < target->reasons.count && i < REASONS_PER_TARGET; i++)
            fprintf(file, "%s%s %s", i ? ", " : "   ", target->reasons.items[i].name,
                    text_thousands(target->reasons.items[i].count, text));
        fputc('\n', file);
    }
    write_remainder(file, exits, exits->other, "(other processes)");
    write_remainder(file, exits, exits->idle, "(idle)");
    write_remainder(file, exits, exits_uncertain(exits), "(uncertain)");
}

/* The table's times include them, so they would otherwise seem to contradict the overhead. */
static void write_pauses(FILE *file, const struct vm_snapshot *vm)
{
    struct exit_overhead overhead = exit_overhead_of(vm);
    uint64_t wait_ns = vm->has_host && vm->host.vcpu_wait_ns != UNMEASURED ? vm->host.vcpu_wait_ns : 0;
    char time[TEXT_NUMBER_SIZE], count[TEXT_NUMBER_SIZE];
    if (overhead.stopped_ns > wait_ns)
        fprintf(
            file,
            "    The VM was paused or held up for about %s during %s exit%s. That time is not overhead.\n",
            text_duration(overhead.stopped_ns, time), text_thousands(overhead.stops, count),
            overhead.stops == 1 ? "" : "s");
}

void text_write_exits(FILE *file, const struct vm_snapshot *vm)
{
    const struct exits *exits = &vm->exits;
    char number[TEXT_NUMBER_SIZE], figure[FIGURE_TEXT_SIZE];
    fprintf(file, "\n  Exits: %s (%s/s)", text_thousands(exits->total, number),
            figure_format(UNIT_PER_SECOND, figure_rate(FIGURE_exit_rate, vm, NULL), figure));
    if (vm->without_exits_ns)
        fprintf(file, " in the %.3f s that were measured",
                (double)vm_snapshot_exits_ns(vm) / (double)NS_PER_SECOND);
    double overhead = figure_rate(FIGURE_exit_overhead, vm, NULL);
    if (isfinite(overhead))
        fprintf(file, "; overhead took %s%s of the vCPUs' time",
                figure_is_estimate(FIGURE_exit_overhead, vm, NULL) ? "~" : "",
                figure_format(UNIT_SHARE, overhead, figure));
    fputc('\n', file);
    write_reasons(file, exits, false);
    write_pauses(file, vm);
    write_reasons(file, exits, true);
    if (exits->lost)
        write_remainder(file, exits, exits->lost, "(reason lost)");
    if (exits->attributed)
        write_attribution(file, vm);
}
