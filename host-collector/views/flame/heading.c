#include "views/flame/heading.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/scope.h"
#include "base/text.h"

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
    struct report_fact *fact = add_fact(heading, "event", gathered->setup.event);
    TEXT_FORMAT(fact->detail, "sampled at %u Hz", gathered->setup.frequency);
    fact = add_fact(heading, "samples", text_thousands(gathered->samples, number));
    TEXT_FORMAT(fact->detail, "%s lost", text_thousands(gathered->flaws.lost, number));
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

static void add_flaws(struct report_guest *heading, const struct profile_flaws *flaws)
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
                 "call chains that lack their outermost callers, being deeper than "
                 "kernel.perf_event_max_stack: %s",
                 text_thousands(flaws->too_deep, number));
    if (flaws->abridged)
        ADD_NOTE(
            heading,
            "there are more stacks than a profile holds: %s samples are under [more stacks], without callers",
            text_thousands(flaws->abridged, number));
}

struct chain {
    uint32_t user_frames;
    uint32_t last_user_name;
};

/* A chain that has only the function that was running went no further than the frame pointer's register. */
static void judge_chains(struct report_guest *heading, const struct calltree *tree)
{
    AUTO_FREE struct chain *chains = memory_allocate(tree->nodes.count, sizeof *chains);
    AUTO_FREE double *cut_by_file = memory_allocate(tree->names.count, sizeof *cut_by_file);
    double judged = 0, cut = 0;
    uint32_t worst = 0;
    for (uint32_t i = (uint32_t)tree->roots; i < tree->nodes.count; i++) {
        const struct call_node *node = &tree->nodes.items[i];
        chains[i] = chains[node->parent];
        if (frame_is_user_code(calltree_name_of(tree, i)->kind))
            chains[i] = (struct chain){chains[i].user_frames + 1, node->name};
        bool abridged =
            node->parent >= tree->roots && calltree_name_of(tree, node->parent)->kind == FRAME_NOTE;
        if (!chains[i].user_frames || abridged)
            continue;
        judged += (double)node->samples;
        if (chains[i].user_frames > 1)
            continue;
        uint32_t file = tree->names.items[chains[i].last_user_name].file;
        cut += (double)node->samples;
        cut_by_file[file] += file ? (double)node->samples : 0;
        worst = cut_by_file[file] > cut_by_file[worst] ? file : worst;
    }
    if (judged >= CHAINS_JUDGED_MIN && cut > judged / 2)
        ADD_NOTE(heading,
                 "%.0f%% of the call chains in user space are cut short for want of frame pointers%s%.*s. "
                 "Each function's own time is right; to see its callers, build with -fno-omit-frame-pointer",
                 100 * cut / judged, worst ? ", most in " : "", text_fit(tree->names.items[worst].text, 150),
                 tree->names.items[worst].text);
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
    if (began)
        add_sampling(heading, gathered);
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
    add_flaws(heading, &gathered->flaws);
    judge_chains(heading, &gathered->copy.tree);
}
