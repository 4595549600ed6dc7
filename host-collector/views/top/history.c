#include "views/top/history.h"

#include <math.h>

struct history_track {
    float values[FIGURE_COUNT][HISTORY_LENGTH];
};

void history_deinit(struct history *history)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&history->tracks, &cursor));)
        free(entry->value);
    map_deinit(&history->tracks);
}

static uint64_t key_of(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    uint64_t key = map_hash(MAP_HASH_START, vm->vm.id, strlen(vm->vm.id) + 1);
    return target ? map_hash(key, target->name, strlen(target->name) + 1) : key;
}

static void shift(struct history_track *track)
{
    for (size_t column = 0; column < FIGURE_COUNT; column++) {
        float *values = track->values[column];
        memmove(values, values + 1, (HISTORY_LENGTH - 1) * sizeof *values);
        values[HISTORY_LENGTH - 1] = NAN;
    }
}

static void carry_over(struct history *from, struct history *to, const struct vm_snapshot *vm,
                       const struct target_snapshot *target)
{
    uint64_t key = key_of(vm, target);
    struct history_track *track = map_remove(&from->tracks, key);
    if (!track) {
        track = NEW(struct history_track);
        for (size_t column = 0; column < FIGURE_COUNT; column++)
            for (size_t i = 0; i < HISTORY_LENGTH; i++)
                track->values[column][i] = NAN;
    }
    shift(track);
    for (enum figure_id column = 0; column < FIGURE_COUNT; column++)
        if (figure_table[column].rate.key && figure_table[column].is_of_target == (target != NULL))
            track->values[column][HISTORY_LENGTH - 1] = (float)figure_rate(column, vm, target);
    free(map_put(&to->tracks, key, track));
}

void history_add(struct history *history, const struct snapshot *interval)
{
    struct history before = *history;
    *history = (struct history){0};
    VEC_EACH(vm, &interval->vms) {
        carry_over(&before, history, vm, NULL);
        VEC_EACH(target, &vm->targets)
            carry_over(&before, history, vm, target);
    }
    history_deinit(&before);
}

void history_add_gap(struct history *history)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&history->tracks, &cursor));)
        shift(entry->value);
}

const float *history_get(const struct history *history, const struct vm_snapshot *vm,
                         const struct target_snapshot *target, enum figure_id column, int count)
{
    const struct history_track *track = map_get(&history->tracks, key_of(vm, target));
    return track->values[column] + HISTORY_LENGTH - count;
}
