#include "analysis/diff/summary.h"

#include "analysis/merge/totals.h"
#include "base/text.h"

struct rate_series {
    char key[RATE_KEY_SIZE];
    bool is_exit_reason;
    struct noise noise;
};

/* A VM or a target. */
struct subject {
    VEC(struct rate_series) series;
    size_t targets;        /* of a VM: how many it has had */
    struct noise no_exits; /* that of an exit reason that has not come yet */
};

static uint64_t subject_key(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    uint64_t hash = map_hash(MAP_HASH_START, vm->vm.id, strlen(vm->vm.id) + 1);
    return target ? map_hash(hash, target->name, strlen(target->name) + 1) : hash;
}

static struct rate_series *find_series(const struct subject *subject, const char *key)
{
    VEC_EACH(series, &subject->series)
        if (text_equal(series->key, key))
            return series;
    return NULL;
}

static void add_rate(struct subject *subject, const struct rate *rate)
{
    struct rate_series *series = find_series(subject, rate->key);
    if (!series) {
        series = VEC_ADD(&subject->series);
        TEXT_COPY(series->key, rate->key);
        series->is_exit_reason = rate->role == ROLE_EXIT_REASON;
        if (series->is_exit_reason)
            series->noise = subject->no_exits;
    }
    noise_add(&series->noise, rate->value, rate->weight);
}

static struct subject *subject_of(struct summary *summary, const struct vm_snapshot *vm,
                                  const struct target_snapshot *target)
{
    uint64_t key = subject_key(vm, target);
    struct subject *subject = map_get(&summary->subjects, key);
    if (subject)
        return subject;
    if (target) {
        /* A guest can make up names without end. The totals keep the same ones, and only those are compared.
         */
        struct subject *owner = subject_of(summary, vm, NULL);
        if (target->kind == TARGET_TOP && owner->targets >= TOTALS_TARGETS_MAX)
            return NULL;
        owner->targets++;
    }
    subject = NEW(struct subject);
    map_put(&summary->subjects, key, subject);
    return subject;
}

static void add_subject(struct summary *summary, const struct vm_snapshot *vm,
                        const struct target_snapshot *target)
{
    struct subject *subject = subject_of(summary, vm, target);
    if (!subject)
        return;
    rates_take(&summary->scratch, vm, target);
    VEC_EACH(rate, &summary->scratch)
        add_rate(subject, rate);
    if (target || !vm->has_exits)
        return;
    noise_add(&subject->no_exits, 0, (double)vm->span_ns);
    VEC_EACH(series, &subject->series)
        if (series->is_exit_reason && series->noise.count < subject->no_exits.count)
            noise_add(&series->noise, 0, (double)vm->span_ns);
}

void summary_add(struct summary *summary, const struct snapshot *interval)
{
    VEC_EACH(vm, &interval->vms) {
        add_subject(summary, vm, NULL);
        VEC_EACH(target, &vm->targets)
            add_subject(summary, vm, target);
    }
}

struct noise summary_noise(const struct summary *summary, const struct vm_snapshot *vm,
                           const struct target_snapshot *target, const struct rate *rate)
{
    const struct subject *subject = map_get(&summary->subjects, subject_key(vm, target));
    const struct rate_series *series = subject ? find_series(subject, rate->key) : NULL;
    if (series)
        return series->noise;
    return subject && rate->role == ROLE_EXIT_REASON ? subject->no_exits : (struct noise){0};
}

void summary_deinit(struct summary *summary)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&summary->subjects, &cursor));) {
        struct subject *subject = entry->value;
        VEC_FREE(&subject->series);
        free(subject);
    }
    map_deinit(&summary->subjects);
    snapshot_deinit(&summary->totals);
    VEC_FREE(&summary->scratch);
}
