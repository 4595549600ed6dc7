#include "profile/sample_decoder.h"

#include "base/file.h"
#include "base/text.h"

enum {
    /* Reading a process's maps blocks the event loop, so only this many are read ahead at a time. */
    PENDING_AT_ONCE = 64,
    /* Leaves room for the process's frame and one more above it. */
    FRAMES_MAX = PROFILE_DEPTH_MAX - 2,
};

void sample_decoder_init(struct sample_decoder *decoder, bool inherit, struct notices *notes)
{
    int64_t depth;
    if (!file_read_number(&depth, "/proc/sys/kernel/perf_event_max_stack") || depth <= 0)
        depth = PERF_MAX_STACK_DEPTH;
    *decoder =
        (struct sample_decoder){.notes = notes, .chain_max = MIN(depth, FRAMES_MAX), .batch.number = 1};
    maps_table_init(&decoder->maps_table, inherit);
}

void sample_decoder_deinit(struct sample_decoder *decoder)
{
    sampler_deinit(&decoder->sampler);
    maps_table_deinit(&decoder->maps_table);
    batch_deinit(&decoder->batch);
    VEC_FREE(&decoder->pending);
    VEC_FREE(&decoder->late_joiners);
}

void sample_decoder_add_process(struct sample_decoder *decoder, size_t target,
                                const struct tracked_process *process, bool inherited)
{
    struct joined_process joined = {process->pid, target, process->changed_ns};
    VEC_PUSH(&decoder->pending, joined);
    maps_table_suggest_name(&decoder->maps_table, process->pid, process->comm);
    bool sampling = decoder->selection != NULL;
    if (sampling && !inherited && !process->leader_exited)
        VEC_PUSH(&decoder->late_joiners, joined);
}

static void attach(struct sample_decoder *decoder, struct process_maps *maps, size_t target)
{
    target_set_add(&maps->targets, target);
    struct error error;
    if (!maps->attached && sampler_attach(&decoder->sampler, maps->pid, &error) < 0) {
        target_set_add(&decoder->denied, target);
        notices_say_first(decoder->notes, "some processes are left out; the first was %s (%d): %s",
                          maps->comm, maps->pid, error.text);
    }
    maps->attached = true;
}

/*
 * Reads the maps of new processes ahead of their first sample, so that their frames can be symbolized even if
 * they exit right after it.
 */
static void load_pending(struct sample_decoder *decoder)
{
    bool attaching = !decoder->sampler.sampling.whole_machine;
    for (size_t loaded = 0; decoder->pending.count && (attaching || loaded < PENDING_AT_ONCE);) {
        struct joined_process joined = decoder->pending.items[--decoder->pending.count];
        const struct process_maps *seen = map_get(&decoder->maps_table.by_pid, (uint32_t)joined.pid);
        loaded += !seen || !seen->complete;
        struct process_maps *maps = maps_table_get(&decoder->maps_table, joined.pid);
        if (maps && attaching)
            attach(decoder, maps, joined.target);
    }
}

int sample_decoder_start(struct sample_decoder *decoder, const struct sampling_config *sampling,
                         struct selection *selection, struct error *error)
{
    decoder->selection = selection;
    for (size_t target = 0; target < selection_target_count(selection); target++)
        if (selection_target(selection, target)->everything && !sampling->whole_machine)
            return error_set(error,
                             "sampling the whole machine needs root: choose processes of your own with "
                             "-n or -p, or give a command after --");
    if (sampler_init(&decoder->sampler, sampling, error) < 0)
        return -1;
    load_pending(decoder);
    return 0;
}

static bool was_in_target(const struct sample_decoder *decoder, size_t target, pid_t pid, uint64_t time_ns)
{
    if (pid <= 0 || !selection_contains(decoder->selection, target, pid))
        return false;
    VEC_EACH(joiner, &decoder->late_joiners)
        if (joiner->pid == pid && joiner->target == target)
            return time_ns >= joiner->since_ns;
    return true;
}

static bool find_targets(const struct sample_decoder *decoder, pid_t pid, uint64_t time_ns,
                         struct target_set *targets)
{
    const struct process_maps *maps = map_get(&decoder->maps_table.by_pid, (uint32_t)pid);
    bool any = false;
    for (size_t target = 0; target < selection_target_count(decoder->selection); target++) {
        if (selection_target(decoder->selection, target)->everything ||
            (maps && target_set_has(&maps->targets, target)) ||
            was_in_target(decoder, target, pid, time_ns)) {
            target_set_add(targets, target);
            any = true;
        }
    }
    return any;
}

static void add_frame(struct sample_batch *batch, struct code_file *file, uint64_t address,
                      struct file_location location)
{
    *VEC_ADD(&batch->frames) = (struct raw_frame){file, address};
    if (!file)
        return;
    if (file->last_batch != batch->number) {
        batch->urgent |= !file->last_batch;
        file->last_batch = batch->number;
        file->location_index = batch->locations.count;
        VEC_ADD(&batch->locations);
    }
    /* The most recent process is the most likely to be alive. */
    location.file = file;
    batch->locations.items[file->location_index] = location;
}

/* Returns false if nothing is mapped there: the rest of the call chain is then garbage. */
static bool add_user_frame(struct sample_decoder *decoder, struct process_maps *maps, uint64_t address)
{
    const struct code_mapping *mapping = maps ? process_maps_find(maps, address) : NULL;
    if (!mapping)
        return false;
    struct file_location location = {NULL, maps->pid, maps->parent, mapping->start, mapping->end};
    if (mapping->file)
        add_frame(&decoder->batch, mapping->file, address - mapping->start + mapping->offset, location);
    else
        add_frame(&decoder->batch, maps_table_jit_of(&decoder->maps_table, maps), address, location);
    return true;
}

static void add_chain(struct sample_decoder *decoder, struct process_maps *maps, const uint64_t *chain,
                      size_t count)
{
    uint64_t context = 0;
    size_t frames = 0;
    bool innermost = true;
    for (size_t i = 0; i < count && frames < decoder->chain_max; i++) {
        if (chain[i] >= PERF_CONTEXT_MAX) {
            context = chain[i];
            innermost = true;
            continue;
        }
        /* A return address points after its call, which may be the last instruction of its function. */
        uint64_t address = chain[i] - !innermost;
        if (context == PERF_CONTEXT_KERNEL) {
            add_frame(&decoder->batch, decoder->maps_table.kernel, address, (struct file_location){0});
        } else if (context == PERF_CONTEXT_USER && !add_user_frame(decoder, maps, address)) {
            if (innermost)
                add_frame(&decoder->batch, NULL, 0, (struct file_location){0});
            return;
        }
        innermost = false;
        frames++;
    }
    decoder->flaws.too_deep += frames == decoder->chain_max;
}

static const char *name_of(pid_t pid, const struct process_maps *maps, bool has_user_frames)
{
    if (maps && maps->comm[0])
        return maps->comm;
    /* A task outside the agent's pid namespace has pid 0, like the idle task. An exited task has -1. */
    if (pid == 0)
        return has_user_frames ? "[outside]" : "swapper";
    return pid < 0 ? "[ending]" : "[unknown]";
}

static void add_sample(struct sample_decoder *decoder, const struct perf_record *record)
{
    struct sample_batch *batch = &decoder->batch;
    pid_t pid = (pid_t)record->pid;
    struct raw_sample sample = {.weight = record->sample.period,
                                .first_frame = (uint32_t)batch->frames.count};
    if (!find_targets(decoder, pid, record->time_ns, &sample.targets))
        return;
    if (batch_is_full(batch)) {
        decoder->flaws.lost++;
        return;
    }
    struct process_maps *maps = pid > 0 ? maps_table_get(&decoder->maps_table, pid) : NULL;
    add_chain(decoder, maps, record->sample.callchain, record->sample.callchain_count);
    /* The sample has no call chain, or was taken in a VM that runs on this machine. */
    if (batch->frames.count == sample.first_frame) {
        uint16_t mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
        if (mode == PERF_RECORD_MISC_KERNEL)
            add_frame(batch, decoder->maps_table.kernel, record->sample.ip, (struct file_location){0});
        else if (mode != PERF_RECORD_MISC_USER || !add_user_frame(decoder, maps, record->sample.ip))
            add_frame(batch, NULL, 0, (struct file_location){0});
    }
    sample.frame_count = (uint16_t)(batch->frames.count - sample.first_frame);
    bool has_user_frames = batch->frames.items[batch->frames.count - 1].file != decoder->maps_table.kernel;
    sample.idle_task = pid == 0 && !has_user_frames;
    TEXT_COPY(sample.comm, name_of(pid, maps, has_user_frames));
    VEC_PUSH(&batch->samples, sample);
}

static void decode_record(void *context, const struct perf_record *record)
{
    struct sample_decoder *decoder = context;
    if (record->type == PERF_RECORD_SAMPLE)
        add_sample(decoder, record);
    else if (record->type == PERF_RECORD_THROTTLE)
        decoder->flaws.throttled++;
    else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
        decoder->flaws.lost += record->lost;
    else
        maps_table_apply(&decoder->maps_table, record);
    decoder->lost_records |= record->type == PERF_RECORD_LOST;
}

void sample_decoder_read(struct sample_decoder *decoder)
{
    maps_table_sweep(&decoder->maps_table);
    sampler_collect(&decoder->sampler);
    /* Sync between the two, so that the selection knows every fork and exec that preceded a sample. */
    selection_sync(decoder->selection);
    sampler_deliver(&decoder->sampler, decode_record, decoder);
    if (decoder->lost_records)
        maps_table_invalidate(&decoder->maps_table);
    decoder->lost_records = false;
    decoder->late_joiners.count = 0;
    /* Do this after the records, which show which processes have inherited their events. */
    load_pending(decoder);
    if (decoder->maps_table.hit_limit)
        notices_say_once(decoder->notes,
                         "there are too many processes or files to follow: some frames are [unknown]");
}
