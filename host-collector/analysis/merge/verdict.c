#include "analysis/merge/verdict.h"

#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"

enum {
    EPISODES_TOLD = 3, /* of one cause and target */
    OTHERS_TOLD = 5,
};

/* Episodes stand for a problem of the whole run if they have this share of its time. */
#define EPISODES_SHARE 0.8

static void add_other(struct problem *problem, size_t *count, const char *name, const struct cause *cause)
{
    if (++*count <= OTHERS_TOLD)
        TEXT_APPEND(problem->others, "%s%.*s (%s%.0f%%)", *count > 1 ? ", " : "", text_fit(name, 64), name,
                    cause->is_estimate ? "~" : "", 100 * cause->share);
    else if (*count == OTHERS_TOLD + 1)
        TEXT_APPEND(problem->others, ", and more");
}

/* A cause of the whole VM is told of the target that it costs most, or else of the VM. */
static bool find_for_vm(struct problem *problem, enum cause_id id, const struct vm_snapshot *vm)
{
    const struct target_snapshot *worst = NULL;
    struct cause cause;
    VEC_EACH(target, &vm->targets)
        if ((!worst || target->delays.ns[id] > worst->delays.ns[id]) && target_is_worth_showing(vm, target) &&
            answer_find_problem(&cause, id, vm, target))
            worst = target;
    size_t others = 0;
    VEC_EACH(target, &vm->targets)
        if (target != worst && target_is_worth_showing(vm, target) &&
            answer_find_problem(&cause, id, vm, target))
            add_other(problem, &others, target->name, &cause);
    problem->target = worst ? worst->name : NULL;
    return answer_find_problem(&problem->cause, id, vm, worst);
}

static bool is_same_span(const struct episode *one, const struct episode *other)
{
    return one->cause.id == other->cause.id && one->from_ns == other->from_ns &&
           (cause_table[one->cause.id].is_of_vm || one == other);
}

bool verdict_episode_leads(const episode_vec *episodes, const struct episode *episode)
{
    VEC_EACH(other, episodes)
        if (other != episode && is_same_span(other, episode) && other->target[0] &&
            (!episode->target[0] || other->cause.ns > episode->cause.ns ||
             (other->cause.ns == episode->cause.ns && other < episode)))
            return false;
    return true;
}

static int costliest_episode_first(const void *left, const void *right)
{
    uint64_t one = (*(const struct episode *const *)left)->cause.ns;
    uint64_t other = (*(const struct episode *const *)right)->cause.ns;
    return (one < other) - (one > other);
}

static void tell_episode(struct verdict *verdict, const struct episode *episode, size_t untold)
{
    struct problem *problem = VEC_ADD(&verdict->problems);
    *problem = (struct problem){episode->cause, episode->target[0] ? episode->target : NULL, episode,
                                .episodes = untold};
    size_t others = 0;
    VEC_EACH(other, verdict->episodes)
        if (other != episode && other->target[0] && is_same_span(other, episode))
            add_other(problem, &others, other->target, &other->cause);
}

/* `whole` is NULL unless it is a problem of the whole run. `target` is NULL for a cause of the whole VM. */
static void tell(struct verdict *verdict, enum cause_id id, const char *target, struct problem *whole)
{
    VEC(const struct episode *) found = {0};
    double found_ns = 0;
    VEC_EACH(episode, verdict->episodes) {
        if (episode->cause.id == id && (target ? text_equal(episode->target, target)
                                               : verdict_episode_leads(verdict->episodes, episode))) {
            VEC_PUSH(&found, episode);
            found_ns += (double)episode->cause.ns;
        }
    }
    VEC_SORT(&found, costliest_episode_first);
    size_t most = verdict->tells_all ? EPISODES_MAX : EPISODES_TOLD;
    bool tells_whole = whole && (found.count > most || found_ns < EPISODES_SHARE * (double)whole->cause.ns);
    if (tells_whole) {
        whole->worst = found.count > 1 ? found.items[0] : NULL;
        whole->episodes = found.count;
        VEC_PUSH(&verdict->problems, *whole);
    }
    for (size_t i = 0; i < MIN(found.count, most) && (!tells_whole || verdict->tells_all); i++)
        tell_episode(verdict, found.items[i], i + 1 == most ? found.count - most : 0);
    VEC_FREE(&found);
}

static int costliest_first(const void *left, const void *right)
{
    const struct cause *one = &((const struct problem *)left)->cause,
                       *other = &((const struct problem *)right)->cause;
    return one->ns != other->ns ? (one->ns < other->ns) - (one->ns > other->ns)
                                : (int)one->id - (int)other->id;
}

void verdict_init(struct verdict *verdict, const struct vm_snapshot *total, const episode_vec *episodes,
                  bool tells_all)
{
    *verdict = (struct verdict){.vm = total, .episodes = episodes, .tells_all = tells_all};
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        struct problem whole = {0};
        if (cause_table[id].is_of_vm)
            tell(verdict, id, NULL, find_for_vm(&whole, id, total) ? &whole : NULL);
        VEC_EACH(target, &total->targets) {
            if (cause_table[id].is_of_vm || !(cause_table[id].problem.share > 0))
                break;
            whole = (struct problem){.target = target->name};
            bool is_problem = target_is_worth_showing(total, target) &&
                              answer_find_problem(&whole.cause, id, total, target);
            tell(verdict, id, target->name, is_problem ? &whole : NULL);
        }
    }
    VEC_SORT(&verdict->problems, costliest_first);
    VEC_EACH(problem, &verdict->problems)
        verdict->severity =
            fmax(verdict->severity,
                 problem->cause.share *
                     (problem->when ? derived_ratio(problem->when->span_ns, total->span_ns) : 1));
}

void verdict_deinit(struct verdict *verdict)
{
    VEC_FREE(&verdict->problems);
}

int verdict_worst_first(const void *left, const void *right)
{
    const struct verdict *one = left, *other = right;
    if (one->severity != other->severity)
        return (one->severity < other->severity) - (one->severity > other->severity);
    return (one->vm > other->vm) - (one->vm < other->vm);
}
