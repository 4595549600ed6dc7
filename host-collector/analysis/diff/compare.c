#include "analysis/diff/compare.h"

#include <math.h>

#include "analysis/diff/cause.h"
#include "base/text.h"

/* Runs of one program differ by a few percent in ways that no interval of either shows. */
#define LEAST_RELATIVE_CHANGE 0.1
/* The most chance that noise alone makes any change of a whole comparison look real. */
#define FALSE_ALARMS 0.02
/* So many times the noise, a change that fails the test is still not called none. */
#define STRIKING 3

double change_relative(const struct change *change)
{
    return change->values[BEFORE] > 0 ? change->values[AFTER] / change->values[BEFORE] - 1 : NAN;
}

enum incomplete target_comparison_incomplete(const struct target_comparison *target)
{
    for (enum side side = BEFORE; side < SIDES; side++)
        if (target->targets[side] && target->targets[side]->incomplete != INCOMPLETE_NONE)
            return target->targets[side]->incomplete;
    return INCOMPLETE_NONE;
}

static struct change *change_for(change_vec *changes, const struct rate *rate)
{
    VEC_EACH(change, changes)
        if (text_equal(change->rate.key, rate->key))
            return change;
    struct change *change = VEC_ADD(changes);
    *change = (struct change){.rate = *rate, .values = {NAN, NAN}, .noise = NAN, .chance = NAN};
    return change;
}

static void take_values(change_vec *changes, enum side side, const struct vm_snapshot *vm,
                        const struct target_snapshot *target)
{
    rate_vec rates = {0};
    rates_take(&rates, vm, target);
    VEC_EACH(rate, &rates) {
        if (isnan(rate->value))
            continue;
        struct change *change = change_for(changes, rate);
        change->values[side] = rate->value;
        change->rate.estimate |= rate->estimate;
    }
    VEC_FREE(&rates);
}

/* `targets` is NULL for the rates of the VM itself. */
static void measure_changes(change_vec *changes, const struct summary summaries[SIDES],
                            const struct vm_snapshot *const vms[SIDES],
                            const struct target_snapshot *const *targets)
{
    bool in_both = true;
    for (enum side side = BEFORE; side < SIDES; side++) {
        if (vms[side] && (!targets || targets[side]))
            take_values(changes, side, vms[side], targets ? targets[side] : NULL);
        else
            in_both = false;
    }
    if (!in_both)
        return;
    VEC_EACH(change, changes) {
        struct noise noises[SIDES];
        for (enum side side = BEFORE; side < SIDES; side++) {
            noises[side] =
                summary_noise(&summaries[side], vms[side], targets ? targets[side] : NULL, &change->rate);
            if (change->rate.role == ROLE_EXIT_REASON && vms[side]->has_exits && isnan(change->values[side]))
                change->values[side] = 0;
        }
        change->noise = hypot(noise_deviation(&noises[BEFORE]), noise_deviation(&noises[AFTER])) / M_SQRT2;
        change->chance =
            noise_chance(&noises[BEFORE], &noises[AFTER], change->values[AFTER] - change->values[BEFORE]);
    }
}

static void add_vm(struct comparison *comparison, const struct summary summaries[SIDES],
                   const struct vm_snapshot *before, const struct vm_snapshot *after)
{
    struct vm_comparison *vm = VEC_ADD(&comparison->vms);
    vm->vms[BEFORE] = before;
    vm->vms[AFTER] = after;
    measure_changes(&vm->changes, summaries, vm->vms, NULL);
    if (before) {
        VEC_EACH(target, &before->targets)
            *VEC_ADD(&vm->targets) = (struct target_comparison){
                .targets = {target, after ? vm_snapshot_target(after, target->name) : NULL}};
    }
    if (after) {
        VEC_EACH(target, &after->targets)
            if (!before || !vm_snapshot_target(before, target->name))
                VEC_ADD(&vm->targets)->targets[AFTER] = target;
    }
    VEC_EACH(target, &vm->targets)
        measure_changes(&target->changes, summaries, vm->vms, target->targets);
}

typedef VEC(const struct vm_snapshot *) vm_list;

/* The index of the one VM whose text at `offset` in its identity is the same as `like`'s, or -1. */
static ssize_t find_only(const vm_list *vms, const struct vm_snapshot *like, size_t offset)
{
    ssize_t found = -1;
    for (size_t i = 0; i < vms->count; i++) {
        if (!text_equal((const char *)&vms->items[i]->vm + offset, (const char *)&like->vm + offset))
            continue;
        if (found >= 0)
            return -1;
        found = (ssize_t)i;
    }
    return found;
}

static void pair_by(struct comparison *comparison, const struct summary summaries[SIDES], vm_list left[SIDES],
                    size_t offset)
{
    for (size_t i = 0; i < left[BEFORE].count;) {
        const struct vm_snapshot *before = left[BEFORE].items[i];
        ssize_t match = find_only(&left[AFTER], before, offset);
        if (match < 0 || find_only(&left[BEFORE], before, offset) < 0) {
            i++;
            continue;
        }
        add_vm(comparison, summaries, before, left[AFTER].items[match]);
        VEC_REMOVE(&left[BEFORE], i);
        VEC_REMOVE(&left[AFTER], (size_t)match);
    }
}

static void pair_vms(struct comparison *comparison, const struct summary summaries[SIDES])
{
    const struct snapshot *before = &summaries[BEFORE].totals, *after = &summaries[AFTER].totals;
    if (before->vms.count == 1 && after->vms.count == 1) {
        add_vm(comparison, summaries, before->vms.items, after->vms.items);
        return;
    }
    vm_list left[SIDES] = {0};
    for (enum side side = BEFORE; side < SIDES; side++)
        VEC_EACH(vm, &summaries[side].totals.vms)
            VEC_PUSH(&left[side], vm);
    pair_by(comparison, summaries, left, offsetof(struct vm_identity, id));
    pair_by(comparison, summaries, left, offsetof(struct vm_identity, name));
    for (enum side side = BEFORE; side < SIDES; side++) {
        VEC_EACH(vm, &left[side])
            add_vm(comparison, summaries, side == BEFORE ? *vm : NULL, side == AFTER ? *vm : NULL);
        VEC_FREE(&left[side]);
    }
}

/* Those in which noise could pass for a change: a rate that is always next to nothing cannot. */
static size_t count_tests(const change_vec *changes)
{
    size_t tests = 0;
    VEC_EACH(change, changes)
        tests += !isnan(change->chance) &&
                 fmax(change->values[BEFORE], change->values[AFTER]) >= change->rate.least_change;
    return tests;
}

static enum change_status judge_change(const struct change *change, double most_chance)
{
    double before = change->values[BEFORE], after = change->values[AFTER], size = fabs(after - before);
    if (isnan(size))
        return CHANGE_NOT_COMPARABLE;
    if (size < change->rate.least_change || size < LEAST_RELATIVE_CHANGE * fmin(before, after))
        return CHANGE_NONE;
    if (isnan(change->chance))
        return CHANGE_UNCLEAR;
    if (size > change->noise && change->chance <= most_chance)
        return CHANGE_REAL;
    return size > STRIKING * change->noise ? CHANGE_UNCLEAR : CHANGE_NONE;
}

/* A cause's time is noisier than the figures that it is worked out from. */
static bool is_borne_out(const change_vec *changes, const struct change *cause)
{
    VEC_EACH(change, changes)
        if (change->rate.has_cause && change->rate.cause == cause->rate.cause &&
            change->status == CHANGE_REAL &&
            (change->values[AFTER] > change->values[BEFORE]) ==
                (cause->values[AFTER] > cause->values[BEFORE]))
            return true;
    return false;
}

/* Sorts by status, and keeps the order within each. */
static void judge_changes(change_vec *changes, double most_chance)
{
    change_vec sorted = {0};
    VEC_EACH(change, changes)
        change->status = judge_change(change, most_chance);
    VEC_EACH(change, changes)
        if (change->rate.role == ROLE_CAUSE && change->status == CHANGE_UNCLEAR &&
            is_borne_out(changes, change))
            change->status = CHANGE_REAL;
    for (enum change_status status = CHANGE_REAL; status <= CHANGE_NOT_COMPARABLE; status++)
        VEC_EACH(change, changes)
            if (change->status == status)
                VEC_PUSH(&sorted, *change);
    VEC_FREE(changes);
    *changes = sorted;
}

static int by_target_cause(const void *left, const void *right)
{
    const struct target_comparison *a = left, *b = right;
    int order = (int)a->attribution.id - (int)b->attribution.id;
    return order ? order : strcmp(target_comparison_latest(a)->name, target_comparison_latest(b)->name);
}

static int by_vm_cause(const void *left, const void *right)
{
    const struct vm_comparison *a = left, *b = right;
    int order = (int)a->attribution.id - (int)b->attribution.id;
    return order ? order : strcmp(vm_comparison_latest(a)->vm.name, vm_comparison_latest(b)->vm.name);
}

void comparison_init(struct comparison *comparison, const struct summary summaries[SIDES])
{
    *comparison = (struct comparison){0};
    pair_vms(comparison, summaries);

    size_t tests = 0;
    VEC_EACH(vm, &comparison->vms) {
        tests += count_tests(&vm->changes);
        VEC_EACH(target, &vm->targets)
            tests += count_tests(&target->changes);
    }
    double most_chance = FALSE_ALARMS / (double)MAX(tests, 1);
    VEC_EACH(vm, &comparison->vms) {
        judge_changes(&vm->changes, most_chance);
        VEC_EACH(target, &vm->targets)
            judge_changes(&target->changes, most_chance);
        cause_find(vm);
        VEC_SORT(&vm->targets, by_target_cause);
    }
    VEC_SORT(&comparison->vms, by_vm_cause);
}

void comparison_deinit(struct comparison *comparison)
{
    VEC_EACH(vm, &comparison->vms) {
        VEC_EACH(target, &vm->targets)
            VEC_FREE(&target->changes);
        VEC_FREE(&vm->targets);
        VEC_FREE(&vm->changes);
    }
    VEC_FREE(&comparison->vms);
}
