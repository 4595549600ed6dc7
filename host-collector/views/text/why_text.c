#include <time.h>

#include "analysis/derived.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/text/formats.h"
#include "views/text/why_output.h"

#define SPARSE_PERIOD_NS (NS_PER_SECOND / 2)

enum {
    LINE_SIZE = 4096,
    TIME_SIZE = 40,
    NAMES_SHOWN = 3,
};

/* Starts a line with `start`, and wraps `text` after it. */
static void write_paragraph(FILE *file, const char *start, int indent, const char *text)
{
    text_write_wrapped(file, fprintf(file, "%s", start), indent, text);
}

/* In local time, as --from and --to take it. */
static const char *format_time(uint64_t wall_ns, bool with_date, bool with_tenths, char text[TIME_SIZE])
{
    uint64_t step_ns = with_tenths ? NS_PER_SECOND / 10 : NS_PER_SECOND, rounded_ns = wall_ns + step_ns / 2;
    time_t seconds = (time_t)(rounded_ns / NS_PER_SECOND);
    struct tm fields = {0};
    localtime_r(&seconds, &fields);
    if (!strftime(text, TIME_SIZE, with_date ? "%Y-%m-%d %H:%M:%S" : "%H:%M:%S", &fields))
        text[0] = '\0';
    if (with_tenths)
        text_append(text, TIME_SIZE, ".%u", (unsigned)(rounded_ns % NS_PER_SECOND / step_ns));
    return text;
}

static void append_span(char line[LINE_SIZE], const struct why_report *report, const struct episode *episode)
{
    char from[TIME_SIZE], to[TIME_SIZE];
    bool is_short = episode->span_ns < 9 * NS_PER_SECOND / 10;
    text_append(line, LINE_SIZE, " from %s to %s",
                format_time(episode->from_ns, report->is_dated, is_short, from),
                format_time(episode->to_ns, false, is_short, to));
}

/* It may hold a command, which must stay on one line. */
static void write_advice(FILE *file, const struct why_report *report, const struct vm_snapshot *vm,
                         const struct cause *cause)
{
    char advice[CAUSE_ADVICE_SIZE];
    fprintf(file, "  try: %s\n", why_advice(report, vm, cause, advice));
}

static void write_rest(FILE *file, const struct vm_snapshot *vm, const struct problem *problem)
{
    char line[LINE_SIZE] = "";
    struct answer answer;
    answer_find(&answer, vm, problem->target ? vm_snapshot_target(vm, problem->target) : NULL);
    VEC_EACH(cause, &answer.causes)
        if (cause->id != problem->cause.id)
            TEXT_APPEND(line, "%s%s%.0f%% %s", line[0] ? ", " : "", cause->is_estimate ? "~" : "",
                        100 * cause->share, cause_table[cause->id].label);
    if (line[0])
        write_paragraph(file, "  the rest:", 4, line);
    answer_deinit(&answer);
}

/* Each step is indented below the one that it explains. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than CHAIN_STEPS_MAX */
static void write_reasons(FILE *file, const struct chain *chain, int indent)
{
    char line[LINE_SIZE] = "";
    for (size_t i = 0; i < chain->cause.evidence_count; i++)
        TEXT_APPEND(line, "%s%s", i ? "; " : "", chain->cause.evidence[i]);
    if (line[0])
        text_write_wrapped(file, fprintf(file, "%*sevidence:", indent, ""), indent + 2, line);
    VEC_EACH(next, &chain->because) {
        chain_describe(next, chain, line, sizeof line);
        TEXT_APPEND(line, ".");
        text_write_wrapped(file, fprintf(file, "%*sbecause:", indent, ""), indent + 4, line);
        write_reasons(file, next, indent + 2);
    }
}

static void write_problem(FILE *file, const struct why_report *report, const struct vm_snapshot *vm,
                          const struct problem *problem)
{
    char line[LINE_SIZE];
    struct chain chain;
    chain_init(&chain, &report->scene, vm, problem->target, &problem->cause, problem->when);
    cause_describe(&chain.cause, problem->target, line, sizeof line);
    if (problem->when) {
        TEXT_APPEND(line, ",");
        append_span(line, report, problem->when);
    } else if (problem->worst) {
        TEXT_APPEND(line, ", in %zu episodes, the worst", problem->episodes);
        append_span(line, report, problem->worst);
    }
    if (problem->when && problem->episodes)
        TEXT_APPEND(line, ", and in %zu smaller episode%s", problem->episodes,
                    problem->episodes == 1 ? "" : "s");
    TEXT_APPEND(line, ".");
    text_write_wrapped(file, fprintf(file, "\n%s:", vm->vm.name) - 1, 4, line);
    if (problem->others[0])
        write_paragraph(file, "  also:", 4, problem->others);
    if (!problem->when)
        write_rest(file, vm, problem);
    write_reasons(file, &chain, 2);
    write_advice(file, report, chain_end(&chain)->vm, &chain_end(&chain)->cause);
    chain_deinit(&chain);
}

/* One line for something that has no problem over the whole run. `target` is NULL for the VM. */
static void write_summary(FILE *file, const struct why_report *report, const struct vm_snapshot *vm,
                          const struct target_snapshot *target, bool only_doubts)
{
    const struct delays *delays = target ? &target->delays : &vm->delays;
    const char *name = target ? target->name : "the VM";
    char line[LINE_SIZE];
    struct answer answer;
    answer_find(&answer, vm, target);
    const struct cause *first = answer.causes.items;
    double cpus = derived_ratio(delays->ns[CAUSE_own_work], delays->span_ns);
    if (first->ns == UNMEASURED)
        TEXT_FORMAT(line, "there is not enough evidence about %s: %s.", name, first->message);
    else if (first->id == CAUSE_sleeping)
        TEXT_FORMAT(line, "%s used %.2f CPUs, and for most of the time was %s.", name, cpus,
                    target && target->requests_ns == UNMEASURED ? "asleep" : first->message);
    else
        TEXT_FORMAT(line, "%s used %.2f CPUs, and spends %s%.0f%% of %s %s.", name, cpus,
                    first->is_estimate ? "~" : "", 100 * first->share,
                    answer.base_is_span ? "the time" : "its active time", first->message);
    bool has_advice = answer_is_doubtful(&answer) || (first->setting && !first->is_problem);
    if (first->setting)
        TEXT_APPEND(line, " That bears out a setting: %s.", first->evidence[first->evidence_count - 1]);
    if (has_advice || (!only_doubts && !first->is_problem))
        text_write_wrapped(file, fprintf(file, "%s:", vm->vm.name), 4, line);
    if (has_advice)
        write_advice(file, report, vm, first);
    else if (target && target->incomplete != INCOMPLETE_NONE && (!only_doubts || first->is_problem))
        fprintf(file, "%s: the times of %s may be low: %s.\n", vm->vm.name, name,
                incomplete_explanation(target->incomplete));
    answer_deinit(&answer);
}

/* Among many VMs, only the targets that the user named get a line. */
static void write_summaries(FILE *file, const struct why_report *report, const struct vm_snapshot *vm)
{
    bool is_alone = report->verdicts.count == 1, any = false;
    VEC_EACH(target, &vm->targets) {
        bool is_absent = !is_alone && target->processes == 0;
        if (target_is_worth_showing(vm, target) && !is_absent) {
            write_summary(file, report, vm, target, !is_alone && target->kind == TARGET_TOP);
            any = true;
        }
    }
    if (!any && (vm->has_host || vm->targets.count == 0))
        write_summary(file, report, vm, NULL, !is_alone);
    else if (!any && is_alone)
        fprintf(file, "%s: no process was busy or waiting.\n", vm->vm.name);
}

static bool lacks_agent(const struct vm_snapshot *vm)
{
    return vm->targets.count == 0;
}

static bool lacks_host(const struct vm_snapshot *vm)
{
    return !vm->delays.span_ns;
}

static bool lacks_exits(const struct vm_snapshot *vm)
{
    return vm->delays.span_ns && !vm->delays.is_measured[CAUSE_exits];
}

static bool some_target_lacks(const struct vm_snapshot *vm, enum cause_id id)
{
    VEC_EACH(target, &vm->targets)
        if (target->delays.span_ns && !target->delays.is_measured[id])
            return true;
    return false;
}

static bool lacks_queue(const struct vm_snapshot *vm)
{
    return some_target_lacks(vm, CAUSE_guest_contention);
}

static bool lacks_io(const struct vm_snapshot *vm)
{
    return some_target_lacks(vm, CAUSE_io_wait);
}

static bool lacks_stops(const struct vm_snapshot *vm)
{
    return some_target_lacks(vm, CAUSE_stopped);
}

static bool lacks_memory(const struct vm_snapshot *vm)
{
    return some_target_lacks(vm, CAUSE_guest_memory);
}

static bool lacks_waits(const struct vm_snapshot *vm)
{
    return some_target_lacks(vm, CAUSE_lock);
}

static bool lacks_paging(const struct vm_snapshot *vm)
{
    return vm->delays.span_ns && !vm->delays.is_measured[CAUSE_host_memory];
}

static bool lacks_storage(const struct vm_snapshot *vm)
{
    return vm->delays.span_ns && !vm->host.storage.is_measured;
}

static bool lacks_network(const struct vm_snapshot *vm)
{
    return vm->delays.span_ns && !vm->delays.is_measured[CAUSE_network];
}

static void write_gaps(FILE *file, const struct why_report *report)
{
    static const struct {
        bool (*applies)(const struct vm_snapshot *vm);
        const char *words;
    } gaps[] = {{lacks_agent, "the guest's processes, for want of an agent"},
                {lacks_host, "the host's side"},
                {lacks_exits, "exits"},
                {lacks_queue, "waits in the guest's run queue"},
                {lacks_paging, "the host's swapping"},
                {lacks_storage, "the host's disks"},
                {lacks_network, "dropped packets"},
                {lacks_io, "waits for disks"},
                {lacks_memory, "the guest's memory"},
                {lacks_stops, "stopped processes"},
                {lacks_waits, "waits for locks and for other services, which look like sleep"}};
    char line[LINE_SIZE] = "";
    for (size_t i = 0; i < ARRAY_COUNT(gaps); i++) {
        char names[LINE_SIZE / 8] = "";
        size_t count = 0;
        VEC_EACH(verdict, &report->verdicts)
            if (gaps[i].applies(verdict->vm) && count++ < NAMES_SHOWN)
                TEXT_APPEND(names, "%s%s", count > 1 ? ", " : "", verdict->vm->vm.name);
        if (count > NAMES_SHOWN)
            TEXT_APPEND(names, " and %zu more", count - NAMES_SHOWN);
        if (count == report->verdicts.count)
            TEXT_APPEND(line, "%s; ", gaps[i].words);
        else if (count > 0)
            TEXT_APPEND(line, "%s (%s); ", gaps[i].words, names);
    }
    if (!line[0])
        return;
    memcpy(line + strlen(line) - strlen("; "), ".", sizeof ".");
    write_paragraph(file, "Not measured:", 4, line);
}

static void write_sparse_sampling(FILE *file, const struct vm_snapshot *vm)
{
    char period[TEXT_NUMBER_SIZE];
    uint64_t period_ns = vm->guest.span_ns / MAX(quantity_or_zero(vm->guest.wait_samples), 1);
    if (vm->has_guest && quantity_or_zero(vm->guest.wait_samples) && period_ns > SPARSE_PERIOD_NS)
        fprintf(file, "%s: note: waits were sampled only every %s, to stay within --overhead.\n", vm->vm.name,
                text_duration(period_ns, period));
}

static size_t write_verdict(FILE *file, const struct why_report *report)
{
    size_t held_up = 0, count = report->verdicts.count;
    uint64_t span_ns = 0;
    VEC_EACH(verdict, &report->verdicts) {
        held_up += verdict->problems.count > 0;
        span_ns = MAX(span_ns, verdict->vm->span_ns);
    }
    const char *name = report->verdicts.items[0].vm->vm.name;
    if (count == 1)
        fprintf(file, held_up ? "%s is held up" : "Nothing that was measured holds %s up", name);
    else if (held_up)
        fprintf(file, "%zu of %zu VMs %s held up", held_up, count, held_up == 1 ? "is" : "are");
    else
        fprintf(file, "Nothing that was measured holds any of the %zu VMs up", count);
    char from[TIME_SIZE], to[TIME_SIZE];
    if (report->is_of_history)
        fprintf(file, ", from %s to %s.\n", format_time(report->span.from_ns, true, false, from),
                format_time(report->span.to_ns, true, false, to));
    else
        fprintf(file, ", over %.1f s.\n", (double)span_ns / (double)NS_PER_SECOND);
    VEC_EACH(gap, &report->gaps)
        fprintf(file, "There is no data from %s to %s.\n", format_time(gap->from_ns, true, false, from),
                format_time(gap->to_ns, true, false, to));
    return held_up;
}

struct told_problem {
    const struct vm_snapshot *vm;
    const struct problem *problem;
};

static int costliest_first(const void *left, const void *right)
{
    const struct told_problem *one = left, *other = right;
    uint64_t one_ns = one->problem->cause.ns, other_ns = other->problem->cause.ns;
    return one_ns != other_ns ? (one_ns < other_ns ? 1 : -1) : (one->vm > other->vm) - (one->vm < other->vm);
}

static void write_problems(FILE *file, const struct why_report *report)
{
    VEC(struct told_problem) all = {0};
    VEC_EACH(verdict, &report->verdicts)
        VEC_EACH(problem, &verdict->problems)
            VEC_PUSH(&all, ((struct told_problem){verdict->vm, problem}));
    if (report->is_of_history)
        VEC_SORT(&all, costliest_first);
    VEC_EACH(each, &all)
        write_problem(file, report, each->vm, each->problem);
    VEC_FREE(&all);
}

void why_write_text(FILE *file, const struct why_report *report)
{
    if (report->verdicts.count == 0)
        return;
    size_t held_up = write_verdict(file, report);
    write_problems(file, report);
    fputs(held_up ? "\n" : "", file);
    VEC_EACH(verdict, &report->verdicts) {
        write_summaries(file, report, verdict->vm);
        write_sparse_sampling(file, verdict->vm);
        VEC_EACH(finding, &verdict->vm->findings)
            if (text_equal(finding->code, "observer-effect") || text_equal(finding->code, "guest-oom-kill") ||
                (text_equal(finding->code, "host-oom-kill") && verdict == report->verdicts.items))
                text_write_wrapped(file, fprintf(file, "%s: note:", verdict->vm->vm.name), 4,
                                   finding->message);
    }
    if (held_up)
        fputs("Active time is the time in which threads ran or work waited, without idle sleep. ~ marks an "
              "estimate.\n",
              file);
    write_gaps(file, report);
}
