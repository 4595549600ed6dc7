#include "views/flame/heading.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/text.h"
#include "views/flame/chains.h"

enum {
    REASONS_SHOWN = 3,
    /* Fewer samples than this say little about how a program was compiled. */
    CHAINS_JUDGED_MIN = 10,
};

#define ADD_NOTE(heading, ...) text_format(VEC_ADD(&(heading)->notes)->text, PROFILE_NOTE_SIZE, __VA_ARGS__)

static struct report_fact *add_fact(struct report_guest *heading, const char *label, const char *value)
{
    struct report_fact *fact = VEC_ADD(&heading->facts);
    fact->label = label;
    TEXT_COPY(fact->value, value);
    return fact;
}

static void add_sampling(struct report_guest *heading, const struct guest_profile *gathered)
{
    char number[TEXT_NUMBER_SIZE];
    const struct profile_setup *setup = &gathered->setup;
    struct report_fact *fact = add_fact(heading, "event", setup->event);
    if (setup->period)
        TEXT_FORMAT(fact->detail, "a sample every %s, about %u Hz", text_thousands(setup->period, number),
                    setup->frequency);
    else
        TEXT_FORMAT(fact->detail, "sampled at %u Hz", setup->frequency);
    fact = add_fact(heading, "samples", text_thousands(gathered->samples, number));
    TEXT_FORMAT(fact->detail, "%s lost", text_thousands(gathered->flaws.lost, number));
}

static void add_sleeps(struct report_guest *heading, const struct guest_profile *gathered)
{
    char number[TEXT_NUMBER_SIZE], sampled[TEXT_NUMBER_SIZE];
    const struct profile_sleeps *sleeps = &gathered->sleeps;
    struct report_fact *fact = add_fact(heading, "asleep", text_duration(gathered->weight, number));
    TEXT_FORMAT(fact->detail, "all threads together, in %s sleep%s", text_thousands(sleeps->count, number),
                sleeps->count == 1 ? "" : "s");
    fact = add_fact(heading, "CPU wait", text_duration(sleeps->cpu_wait_ns, number));
    TEXT_COPY(fact->detail, "runnable in the guest's run queue; not part of the stacks");
    if (sleeps->sampled >= sleeps->count)
        return;
    char time[TEXT_NUMBER_SIZE];
    ADD_NOTE(heading,
             "the sleeps were sampled, to keep the cost low: stacks were taken for %s of %s. Each thread's "
             "time asleep "
             "is exact, but %s of it is divided among its stacks by estimate; a higher -F takes more stacks",
             text_thousands(sleeps->sampled, sampled), text_thousands(sleeps->count, number),
             text_duration(sleeps->estimated_ns, time));
}

static void add_unmeasured(struct report_guest *heading, const char *label, const struct vm_identity *vm)
{
    struct report_fact *fact = add_fact(heading, label, "not measured");
    TEXT_COPY(fact->detail, vm->pid ? "the host gave no figure" : "this needs the VM's host");
}

static void add_steal(struct report_guest *heading, const struct vm_identity *vm,
                      const struct vm_snapshot *host)
{
    double steal = host ? figure_rate(FIGURE_vcpu_wait_ns, host, NULL) : NAN;
    if (!host || isnan(steal)) {
        add_unmeasured(heading, "steal", vm);
        return;
    }
    char share[FIGURE_TEXT_SIZE], time[TEXT_NUMBER_SIZE];
    struct report_fact *fact = add_fact(heading, "steal", figure_format(UNIT_SHARE, steal, share));
    TEXT_FORMAT(fact->detail, "vCPUs waited %s for a host CPU", text_duration(host->host.vcpu_wait_ns, time));
    if (host->host.untimed_ns)
        TEXT_APPEND(fact->detail, ", in the %s that were measured",
                    text_duration(vm_snapshot_timed_ns(host), time));
}

static void add_exits(struct report_guest *heading, const struct vm_identity *vm,
                      const struct vm_snapshot *host)
{
    if (!host || !host->has_exits) {
        add_unmeasured(heading, "exits", vm);
        return;
    }
    const struct exits *exits = &host->exits;
    char total[TEXT_NUMBER_SIZE], rate[FIGURE_TEXT_SIZE];
    struct report_fact *fact = add_fact(heading, "exits", text_thousands(exits->total, total));
    TEXT_FORMAT(fact->detail, "%s a second",
                figure_format(UNIT_PER_SECOND, figure_rate(FIGURE_exit_rate, host, NULL), rate));
    for (size_t i = 0; i < MIN(exits->reasons.count, (size_t)REASONS_SHOWN); i++) {
        double percent = 100 * derived_ratio(exits->reasons.items[i].count, exits->total);
        if (percent >= 1)
            TEXT_APPEND(fact->detail, "%s %s %.0f%%", i ? "," : ":", exits->reasons.items[i].name, percent);
    }
}

static void add_host_events(struct report_guest *heading, const struct vm_snapshot *host)
{
    VEC_EACH(event, &host->host.events) {
        char number[TEXT_NUMBER_SIZE];
        bool measured = event->guest.value != UNMEASURED;
        struct report_fact *fact = add_fact(
            heading, "guest mode", measured ? text_thousands(event->guest.value, number) : "not measured");
        TEXT_FORMAT(fact->detail, "%s, %s by the host", event->name, event_status_name(event->guest.status));
    }
}

static void add_flaws(struct report_guest *heading, const struct profile_flaws *flaws, uint32_t stack_size)
{
    char number[TEXT_NUMBER_SIZE];
    if (flaws->lost)
        ADD_NOTE(heading, "%s samples were lost, because the agent could not keep up: lower -F",
                 text_thousands(flaws->lost, number));
    if (flaws->throttled)
        ADD_NOTE(heading, "the kernel paused sampling %s times, because it took too long: lower -F",
                 text_thousands(flaws->throttled, number));
    if (flaws->too_deep)
        ADD_NOTE(heading,
                 "%s call chains lack their outermost callers, because they have more frames than %s",
                 text_thousands(flaws->too_deep, number),
                 stack_size ? "a profile holds" : "kernel.perf_event_max_stack");
    if (flaws->past_copy)
        ADD_NOTE(heading,
                 "%s call chains lack their outermost callers, because their stacks are larger than the %u "
                 "bytes that are copied, or have a large buffer that was never written%s",
                 text_thousands(flaws->past_copy, number), stack_size,
                 stack_size < PROFILE_STACK_SIZE_MAX ? ": use --call-graph auto,65528" : "");
    if (flaws->other_stack)
        ADD_NOTE(
            heading,
            "%s call chains lack their outermost callers, because those are on another stack, as they are "
            "for a signal handler on sigaltstack. Build with -fno-omit-frame-pointer to follow them there",
            text_thousands(flaws->other_stack, number));
    if (flaws->unfollowed)
        ADD_NOTE(
            heading,
            "%s call chains lack their outermost callers, because their unwind tables lead nowhere, as in "
            "code that switches stacks",
            text_thousands(flaws->unfollowed, number));
    if (flaws->abridged)
        ADD_NOTE(
            heading,
            "there are more stacks than a profile holds: %s samples are under [more stacks], without callers",
            text_thousands(flaws->abridged, number));
}

static void add_chains(struct report_guest *heading, const struct guest_profile *gathered,
                       struct chain_quality chains)
{
    if (!gathered->setup.stack_size) {
        struct report_fact *fact = add_fact(heading, "stacks", "by frame pointers");
        TEXT_COPY(fact->detail, "not checked for missing callers");
        return;
    }
    /* Rounded down, so that 100% means all. */
    char share[32];
    TEXT_FORMAT(share, "%.1f%% complete",
                floor(1000 * fmax(1 - chains.short_share - chains.inferred_share, 0)) / 10);
    struct report_fact *fact = add_fact(heading, "stacks", share);
    if (chains.inferred_share > 0)
        TEXT_FORMAT(fact->detail,
                    "of those in user space; %.1f%% may lack frames at " FRAME_TEXT_INFERRED "%s",
                    ceil(1000 * chains.inferred_share) / 10,
                    chains.short_share > 0 ? ", and the rest start with " FRAME_TEXT_TRUNCATED : "");
    else
        TEXT_COPY(fact->detail, chains.short_share > 0
                                    ? "of those in user space; the rest start with " FRAME_TEXT_TRUNCATED
                                    : "each goes back to the start of its thread");
}

static void explain_short_chains(struct report_guest *heading, const struct guest_profile *gathered,
                                 struct chain_quality chains)
{
    const struct profile_flaws *flaws = &gathered->flaws;
    const char *file = chains.worst_file, *in = file[0] ? ", most in " : "";
    double explained = (double)flaws->too_deep + (double)flaws->past_copy + (double)flaws->other_stack +
                       (double)flaws->unfollowed;
    if (chains.samples < CHAINS_JUDGED_MIN)
        return;
    if (!gathered->setup.stack_size && chains.short_share > 0.5)
        ADD_NOTE(
            heading,
            "%.0f%% of the call chains in user space are cut short for lack of frame pointers%s%.*s. Each "
            "function's own time is right; to see its callers, use --call-graph auto or build with "
            "-fno-omit-frame-pointer",
            100 * chains.short_share, in, text_fit(file, 150), file);
    else if (gathered->setup.stack_size && chains.short_share > 0.1 &&
             (chains.short_samples - explained) / chains.samples > 0.1)
        ADD_NOTE(
            heading,
            "%.0f%% of the call chains in user space are truncated%s%.*s. Each function's own time is right; "
            "to "
            "see its callers, the code needs unwind tables (-fasynchronous-unwind-tables) or frame pointers "
            "(-fno-omit-frame-pointer; Java: -XX:+PreserveFramePointer)",
            100 * chains.short_share, in, text_fit(file, 100), file);
}

static void add_empty_targets(struct report_guest *heading, const struct guest_profile *gathered,
                              const struct watch *watch)
{
    const struct calltree *tree = &gathered->copy.tree;
    bool sampled[WATCH_TARGETS_MAX] = {false};
    for (size_t i = tree->roots; i < tree->nodes.count; i++)
        if (tree->nodes.items[i].parent < tree->roots)
            sampled[tree->nodes.items[i].parent] = true;
    for (size_t i = 0; i < watch->selectors.count; i++) {
        const struct selector *selector = &watch->selectors.items[i];
        bool everything = selector->kind == TARGET_ALL || selector->kind == TARGET_TOP;
        const char *why = !gathered->matched[i] && !everything ? "it never matched a process"
                          : gathered->denied[i]       ? "its processes may not be sampled without root"
                          : gathered->setup.off_cpu   ? "none of its threads slept"
                          : gathered->setup.period_ns ? "it was idle, or ran too briefly for this rate"
                                                      : "it was idle, or the event is too rare";
        if (!sampled[i])
            ADD_NOTE(heading, "the target \"%s\" has no samples: %s",
                     selector->kind == TARGET_TOP ? "top" : selector->name, why);
    }
}

void heading_make(struct report_guest *heading, const struct guest_profile *gathered,
                  const struct watch *watch, const struct vm_snapshot *host)
{
    TEXT_COPY(heading->name, gathered->vm.name);
    bool began = gathered->setup.frequency != 0;
    struct chain_quality chains = chains_judge(&gathered->copy.tree, gathered->setup.stack_size != 0);
    if (began && gathered->setup.off_cpu)
        add_sleeps(heading, gathered);
    else if (began)
        add_sampling(heading, gathered);
    if (chains.samples)
        add_chains(heading, gathered, chains);
    add_steal(heading, &gathered->vm, host);
    add_exits(heading, &gathered->vm, host);
    if (host && host->has_host)
        add_host_events(heading, host);
    if (gathered->failure[0])
        ADD_NOTE(heading, "%s: %s", began ? "its profile is incomplete" : "not profiled", gathered->failure);
    else
        add_empty_targets(heading, gathered, watch);
    VEC_EACH(note, &gathered->notes)
        VEC_PUSH(&heading->notes, *note);
    add_flaws(heading, &gathered->flaws, gathered->setup.stack_size);
    explain_short_chains(heading, gathered, chains);
}
