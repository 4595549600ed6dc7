#include "analysis/merge/chain.h"

#include "analysis/causes/explain.h"
#include "analysis/derived.h"
#include "base/text.h"

enum {
    CAUSES_FOLLOWED = 3 /* of one peer */
};

/* The steps so far, the last one first. */
struct path {
    const struct scene *scene;
    const struct episode *when;
    const struct path *before;
    struct chain *step;
    size_t length;
};

static const struct target_snapshot *find_process(const struct vm_snapshot *vm, const char *name)
{
    VEC_EACH(target, &vm->targets)
        if ((target->kind == TARGET_NAME || target->kind == TARGET_TOP) &&
            text_equal(target->argument[0] ? target->argument : target->name, name))
            return target;
    return NULL;
}

static const struct vm_snapshot *find_vm(const struct scene *scene, uint64_t mac)
{
    VEC_EACH(vm, &scene->totals->vms)
        if (vm_has_mac(&vm->vm, mac))
            return vm;
    return NULL;
}

/* The target that had most requests on that port. */
static const struct target_snapshot *find_server(const struct vm_snapshot *vm, uint16_t port)
{
    const struct target_snapshot *server = NULL;
    uint64_t most_ns = 0;
    char text[TEXT_NUMBER_SIZE];
    TEXT_FORMAT(text, "%u", port);
    VEC_EACH(target, &vm->targets) {
        VEC_EACH(row, &target->ports) {
            if (target->kind != TARGET_ALL && text_equal(row->name, text) && row->amount > most_ns) {
                most_ns = row->amount;
                server = target;
            }
        }
    }
    return server;
}

static void add_step(const struct path *path, const struct vm_snapshot *vm,
                     const struct target_snapshot *target, const struct cause *cause)
{
    if (path->step->because.count < CAUSES_FOLLOWED)
        *VEC_ADD(&path->step->because) = (struct chain){*cause, vm, .target = target ? target->name : NULL};
}

static void add_episodes(const struct path *path, const struct vm_snapshot *vm,
                         const struct target_snapshot *target)
{
    const struct episode *when = path->when;
    VEC_EACH(episode, episodes_finish(path->scene->episodes, vm)) {
        uint64_t shared_ns =
            quantity_rise(MAX(episode->from_ns, when->from_ns), MIN(episode->to_ns, when->to_ns));
        if (text_equal(episode->target, target ? target->name : "") && shared_ns >= when->span_ns / 2)
            add_step(path, vm, target, &episode->cause);
    }
}

/* A problem of the whole run that came in episodes was not there between them. */
static bool comes_in_episodes(const struct path *path, const struct vm_snapshot *vm,
                              const struct target_snapshot *target, enum cause_id id)
{
    VEC_EACH(episode, episodes_finish(path->scene->episodes, vm))
        if (episode->cause.id == id && text_equal(episode->target, target ? target->name : ""))
            return true;
    return false;
}

static void add_problems(const struct path *path, const struct vm_snapshot *vm,
                         const struct target_snapshot *target)
{
    struct answer answer;
    if (path->when)
        add_episodes(path, vm, target);
    answer_find(&answer, vm, target);
    VEC_EACH(cause, &answer.causes)
        if (cause->is_problem && !(path->when && comes_in_episodes(path, vm, target, cause->id)))
            add_step(path, vm, target, cause);
    /* Without a problem, the time is the peer's own: its work, or its timers. */
    if (target && !path->step->because.count && !path->when)
        add_step(path, vm, target, answer.causes.items);
    answer_deinit(&answer);
}

static bool is_on_path(const struct path *path, const struct vm_snapshot *vm,
                       const struct target_snapshot *target)
{
    for (; target && path; path = path->before)
        if (path->step->vm == vm && path->step->target && text_equal(path->step->target, target->name))
            return true;
    return false;
}

static void add_peer(const struct path *path, const struct vm_snapshot *vm,
                     const struct target_snapshot *target)
{
    struct chain *step = path->step;
    step->is_cycle = is_on_path(path, vm, target);
    if (step->is_cycle) {
        TEXT_APPEND(step->cause.message, ", which closes a cycle");
        TEXT_COPY(step->cause.advice, "break the cycle: each of these services waits for the next");
    } else if (path->length <= CHAIN_STEPS_MAX) {
        add_problems(path, vm, target);
    }
}

/*
 * One guest's word is not enough to blame another VM. That VM's own agent must have seen requests on the
 * port, or else the host must have seen it held up.
 */
static void follow_address(const struct path *path)
{
    struct cause *cause = &path->step->cause;
    const struct vm_snapshot *vm = find_vm(path->scene, cause->peer.mac);
    if (!vm || vm == path->step->vm)
        return;
    const struct target_snapshot *server = find_server(vm, cause->peer.port);
    bool has_sampled = vm->has_guest && vm->guest.wait_samples != UNMEASURED;
    if (server || (!has_sampled && delays_has_problem(&vm->delays))) {
        cause_blame(cause, row_kind_name(ROW_VM), vm->vm.name, vm->vm.pid);
        TEXT_COPY(cause->culprit.process, server ? server->name : "");
        TEXT_APPEND(cause->message, ", which is %s%sthe VM %s", cause->culprit.process, server ? " in " : "",
                    vm->vm.name);
        TEXT_FORMAT(cause->advice, "find out why %s is slow to answer", server ? server->name : vm->vm.name);
        add_peer(path, vm, server);
    } else {
        cause_add_evidence(cause, "by the guest's account that address is the VM %s, %s", vm->vm.name,
                           has_sampled ? "which showed no such request" : "which has no agent to confirm it");
    }
}

/* What held the holder up is among the target's other causes, which the queue dwarfs. */
static void follow_lock(const struct path *path)
{
    const struct chain *step = path->step;
    const struct target_snapshot *whole = vm_snapshot_target(step->vm, step->target);
    if (!whole || path->when)
        return;
    struct target_snapshot holder = *whole;
    holder.delays.ns[CAUSE_lock] = holder.delays.estimate_ns[CAUSE_lock] = 0;
    struct cause cause;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        if (cause_is_delay(id) && answer_find_problem(&cause, id, step->vm, &holder))
            add_step(path, step->vm, whole, &cause);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than CHAIN_STEPS_MAX */
static void follow(const struct path *path)
{
    struct chain *step = path->step;
    const struct cause *cause = &step->cause;
    if (!cause->is_problem || !cause->culprit.kind)
        return;
    const struct target_snapshot *peer = find_process(step->vm, cause->culprit.name);
    if (cause->id == CAUSE_lock && path->length <= CHAIN_STEPS_MAX)
        follow_lock(path);
    else if (cause->id == CAUSE_upstream && text_equal(cause->culprit.kind, row_kind_name(ROW_ADDRESS)))
        follow_address(path);
    else if (cause->id == CAUSE_upstream && peer)
        add_peer(path, step->vm, peer);
    VEC_EACH(next, &step->because)
        follow(&(struct path){path->scene, path->when, path, next, path->length + 1});
}

void chain_init(struct chain *chain, const struct scene *scene, const struct vm_snapshot *vm,
                const char *target, const struct cause *cause, const struct episode *when)
{
    *chain = (struct chain){*cause, vm, .target = target};
    follow(&(struct path){scene, scene->episodes ? when : NULL, NULL, chain, 1});
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
void chain_deinit(struct chain *chain)
{
    VEC_EACH(next, &chain->because)
        chain_deinit(next);
    VEC_FREE(&chain->because);
}

const struct chain *chain_end(const struct chain *chain)
{
    while (chain->because.count && chain->because.items[0].cause.id != CAUSE_not_enough_evidence)
        chain = chain->because.items;
    return chain;
}

void chain_describe(const struct chain *step, const struct chain *effect, char *text, size_t size)
{
    char subject[TARGET_NAME_SIZE + VM_NAME_SIZE + 16];
    if (effect->cause.id == CAUSE_lock)
        TEXT_COPY(subject, "the holder");
    else if (step->vm == effect->vm && step->target)
        TEXT_COPY(subject, step->target);
    else
        TEXT_FORMAT(subject, "%s%s%s", step->target ? step->target : "", step->target ? " in " : "the VM ",
                    step->vm->vm.name);
    if (step->cause.ns == UNMEASURED)
        text_format(text, size, "there is not enough evidence about %s: %s", subject, step->cause.message);
    else if (step->cause.id == CAUSE_sleeping)
        text_format(text, size, "nothing that was measured holds %s up; it is %s", subject,
                    step->cause.message);
    else
        cause_describe(&step->cause, subject, text, size);
}
