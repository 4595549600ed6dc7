#include "analysis/merge/merge.h"

#include "analysis/causes/split.h"
#include "analysis/exit_sums.h"
#include "analysis/merge/findings.h"
#include "analysis/merge/host_sums.h"
#include "analysis/merge/neighbours.h"
#include "analysis/merge/targets.h"
#include "analysis/merge/totals.h"
#include "analysis/own_exits.h"
#include "base/text.h"

/* What is kept of one VM between samples. */
struct vm_track {
    char id[VM_ID_SIZE];
    uint32_t pid;
    uint64_t last_tick; /* the number of the last sample that it was in; they count from 1 */
    struct target_history targets;
    bool has_host, has_exits;
    struct host_reading host;
    struct exits exits;
    struct splitter splitter;
    struct totals totals;
};

struct merge {
    bool keep_totals;
    uint64_t tick;
    uint64_t elapsed_ns; /* of the last sample */
    VEC(struct vm_track *) tracks;
    size_t cursor;
    struct snapshot interval;
    VEC(struct vm_track *) interval_tracks; /* in the order of its VMs */
};

struct merge *merge_create(bool keep_totals)
{
    struct merge *merge = NEW(struct merge);
    merge->keep_totals = keep_totals;
    return merge;
}

static void track_destroy(struct vm_track *track)
{
    target_history_deinit(&track->targets);
    host_sums_release(&track->host);
    exits_deinit(&track->exits);
    totals_deinit(&track->totals);
    free(track);
}

void merge_destroy(struct merge *merge)
{
    if (!merge)
        return;
    VEC_EACH(track, &merge->tracks)
        track_destroy(*track);
    VEC_FREE(&merge->tracks);
    VEC_FREE(&merge->interval_tracks);
    snapshot_deinit(&merge->interval);
    free(merge);
}

/* VMs keep their order from one sample to the next, so the search goes on from the last one found. */
static struct vm_track *track_of(struct merge *merge, const struct vm_identity *vm)
{
    for (size_t tried = 0; tried < merge->tracks.count; tried++) {
        struct vm_track *track = merge->tracks.items[merge->cursor++ % merge->tracks.count];
        if (text_equal(track->id, vm->id))
            return track;
    }
    struct vm_track *track = NEW(struct vm_track);
    TEXT_COPY(track->id, vm->id);
    VEC_PUSH(&merge->tracks, track);
    return track;
}

static void add_interval(struct merge *merge, struct vm_track *track, const struct sample *sample,
                         const struct vm_sample *vm)
{
    struct vm_snapshot *interval = VEC_ADD(&merge->interval.vms);
    interval->wall_ns = sample->wall_ns;
    interval->elapsed_ns = sample->elapsed_ns;
    interval->span_ns = quantity_rise(merge->elapsed_ns, sample->elapsed_ns);
    interval->vm = vm->vm;
    interval->agent = vm->agent;
    interval->vpmu = vm->vpmu;
    target_history_advance(&track->targets, vm, interval);
    interval->has_host = track->has_host && vm->host;
    if (interval->has_host)
        host_sums_between(&interval->host, &track->host, vm->host);
    interval->has_exits = track->has_exits && vm->exits;
    if (interval->has_exits)
        exit_sums_between(&interval->exits, &track->exits, vm->exits);
    own_exits_bound(interval);
    splitter_advance(&track->splitter, interval);
    VEC_PUSH(&merge->interval_tracks, track);
}

static void add_vm(struct merge *merge, const struct sample *sample, const struct vm_sample *vm)
{
    struct vm_track *track = track_of(merge, &vm->vm);
    if (track->last_tick && track->last_tick + 1 == merge->tick && track->pid == vm->vm.pid) {
        add_interval(merge, track, sample, vm);
    } else {
        /* Where the same VM goes on, it is the measurement that had a gap, and that is in no span. */
        track->totals.interrupted = track->last_tick != 0 && track->pid != vm->vm.pid;
        track->splitter = (struct splitter){.is_in_pause = vm->vm.state == VM_STATE_PAUSED};
        target_history_start(&track->targets, vm);
    }
    track->last_tick = merge->tick;
    track->pid = vm->vm.pid;
    track->has_host = vm->host != NULL;
    if (vm->host)
        host_sums_keep(&track->host, vm->host);
    track->has_exits = vm->exits != NULL;
    if (vm->exits)
        exit_sums_keep(&track->exits, vm->exits);
}

static void forget_gone(struct merge *merge)
{
    for (size_t i = merge->tracks.count; i-- > 0;) {
        struct vm_track *track = merge->tracks.items[i];
        if (track->last_tick != merge->tick && !track->totals.sum.is_total) {
            track_destroy(track);
            VEC_REMOVE(&merge->tracks, i);
        }
    }
}

const struct snapshot *merge_add(struct merge *merge, const struct sample *sample)
{
    VEC_EACH(vm, &merge->interval.vms)
        vm_snapshot_deinit(vm);
    merge->interval.vms.count = merge->interval_tracks.count = 0;
    merge->tick++;
    merge->cursor = 0;
    VEC_EACH(vm, &sample->vms)
        add_vm(merge, sample, vm);
    for (size_t i = 0; i < merge->interval.vms.count; i++) {
        for (size_t n = 0; n < ARRAY_COUNT(neighbour_resources); n++)
            neighbours_note(&merge->interval.vms.items[i], &merge->interval, neighbour_resources[n]);
        if (merge->keep_totals)
            totals_add(&merge->interval_tracks.items[i]->totals, &merge->interval.vms.items[i]);
    }
    merge->elapsed_ns = sample->elapsed_ns;
    forget_gone(merge);
    return &merge->interval;
}

void merge_totals(const struct merge *merge, struct snapshot *totals)
{
    VEC_EACH(track, &merge->tracks)
        if ((*track)->totals.sum.is_total)
            totals_finish(&(*track)->totals, VEC_ADD(&totals->vms));
    VEC_EACH(total, &totals->vms)
        findings_judge(total);
}
