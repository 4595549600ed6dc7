#include "profile/sample_decoder.h"

#include "base/file.h"
#include "profile/notes.h"

enum {
    /* Reading a process from /proc holds up the event loop, so only this many are read ahead at a time. */
    ARRIVALS_AT_ONCE = 64,
    /* Room is left for the process's frame, and for one more above it. */
    FRAMES_MAX = PROFILE_DEPTH_MAX - 2,
};

void intake_init(struct intake *intake, bool inherit, profile_note_vec *notes)
{
    int64_t depth;
    if (!file_read_number(&depth, "/proc/sys/kernel/perf_event_max_stack") || depth <= 0)
        depth = PERF_MAX_STACK_DEPTH;
    *intake = (struct intake){.notes = notes, .chain_max = MIN(depth, FRAMES_MAX), .batch.number = 1};
    spaces_init(&intake->spaces, inherit);
}

void intake_deinit(struct intake *intake)
{
    sampler_deinit(&intake->sampler);
    spaces_deinit(&intake->spaces);
    batch_deinit(&intake->batch);
    VEC_FREE(&intake->arrivals);
    VEC_FREE(&intake->converts);
}

void intake_arrive(struct intake *intake, size_t target, const struct tracked_process *process,
                   bool inherited)
{
    struct arrival arrival = {process->pid, target, process->changed_ns};
    VEC_PUSH(&intake->arrivals, arrival);
    spaces_suggest_name(&intake->spaces, process->pid, process->comm);
    bool sampling = intake->selection != NULL;
    if (sampling && !inherited && !process->leader_exited)
        VEC_PUSH(&intake->converts, arrival);
}

static void attach(struct intake *intake, struct space *space, size_t target)
{
    target_set_add(&space->targets, target);
    struct error error;
    if (!space->attached && sampler_attach(&intake->sampler, space->pid, &error) < 0) {
        target_set_add(&intake->denied, target);
        if (!intake->told_of_attaching)
            NOTES_ADD(intake->notes, "some processes are left out, first %s (%d): %s", space->comm,
                      space->pid, error.text);
        intake->told_of_attaching = true;
    }
    space->attached = true;
}

/* Reading a member's mappings before its first sample keeps its names if it ends right after that. */
static void meet_arrivals(struct intake *intake)
{
    bool attaching = !intake->sampler.sampling.whole_machine;
    for (size_t met = 0; intake->arrivals.count && (attaching || met < ARRIVALS_AT_ONCE);) {
        struct arrival arrival = intake->arrivals.items[--intake->arrivals.count];
        const struct space *seen = map_get(&intake->spaces.by_pid, (uint32_t)arrival.pid);
        met += !seen || !seen->known;
        struct space *space = spaces_get(&intake->spaces, arrival.pid);
        if (space && attaching)
            attach(intake, space, arrival.target);
    }
}

int intake_start(struct intake *intake, const struct sampling *sampling, struct selection *selection,
                 struct error *error)
{
    intake->selection = selection;
    for (size_t target = 0; target < selection_target_count(selection); target++)
        if (selection_target(selection, target)->everything && !sampling->whole_machine)
            return error_set(error,
                             "sampling the whole machine needs root: choose processes of your own with "
                             "-n or -p, or give a command after --");
    if (sampler_init(&intake->sampler, sampling, error) < 0)
        return -1;
    meet_arrivals(intake);
    return 0;
}

static bool was_member(const struct intake *intake, size_t target, pid_t pid, uint64_t time_ns)
{
    if (pid <= 0 || !selection_contains(intake->selection, target, pid))
        return false;
    VEC_EACH(convert, &intake->converts)
        if (convert->pid == pid && convert->target == target)
            return time_ns >= convert->since_ns;
    return true;
}

static bool find_targets(const struct intake *intake, pid_t pid, uint64_t time_ns, struct target_set *targets)
{
    const struct space *space = map_get(&intake->spaces.by_pid, (uint32_t)pid);
    bool any = false;
    for (size_t target = 0; target < selection_target_count(intake->selection); target++) {
        if (selection_target(intake->selection, target)->everything ||
            (space && target_set_has(&space->targets, target)) || was_member(intake, target, pid, time_ns)) {
            target_set_add(targets, target);
            any = true;
        }
    }
    return any;
}

static void add_frame(struct batch *batch, struct code_file *file, uint64_t address, struct sighting where)
{
    *VEC_ADD(&batch->frames) = (struct raw_frame){file, address};
    if (!file)
        return;
    if (file->seen_in != batch->number) {
        batch->urgent |= !file->seen_in;
        file->seen_in = batch->number;
        file->seen_at = batch->sightings.count;
        VEC_ADD(&batch->sightings);
    }
    /* The latest process is the likeliest to be alive. */
    where.file = file;
    batch->sightings.items[file->seen_at] = where;
}

/* False where nothing is mapped: from there on, the chain is whatever the frame pointer's register held. */
static bool add_user_frame(struct intake *intake, struct space *space, uint64_t address)
{
    const struct mapping *mapping = space ? space_find(space, address) : NULL;
    if (!mapping)
        return false;
    struct sighting where = {NULL, space->pid, space->parent, mapping->start, mapping->end};
    if (mapping->file)
        add_frame(&intake->batch, mapping->file, address - mapping->start + mapping->offset, where);
    else
        add_frame(&intake->batch, spaces_jit_of(&intake->spaces, space), address, where);
    return true;
}

static void add_chain(struct intake *intake, struct space *space, const uint64_t *chain, size_t count)
{
    uint64_t context = 0;
    size_t frames = 0;
    bool innermost = true;
    for (size_t i = 0; i < count && frames < intake->chain_max; i++) {
        if (chain[i] >= PERF_CONTEXT_MAX) {
            context = chain[i];
            innermost = true;
            continue;
        }
        /* A return address is past its call, which may be the last instruction of its function. */
        uint64_t address = chain[i] - !innermost;
        if (context == PERF_CONTEXT_KERNEL) {
            add_frame(&intake->batch, intake->spaces.kernel, address, (struct sighting){0});
        } else if (context == PERF_CONTEXT_USER && !add_user_frame(intake, space, address)) {
            if (innermost)
                add_frame(&intake->batch, NULL, 0, (struct sighting){0});
            return;
        }
        innermost = false;
        frames++;
    }
    intake->flaws.too_deep += frames == intake->chain_max;
}

static const char *name_of(pid_t pid, const struct space *space, bool has_user_frames)
{
    if (space && space->comm[0])
        return space->comm;
    /* A task outside the agent's pid namespace has the idle task's pid, and one past its exit has -1. */
    if (pid == 0)
        return has_user_frames ? "[outside]" : "swapper";
    return pid < 0 ? "[ending]" : "[unknown]";
}

static void add_sample(struct intake *intake, const struct perf_record *record)
{
    struct batch *batch = &intake->batch;
    pid_t pid = (pid_t)record->pid;
    struct raw_sample sample = {.weight = record->sample.period,
                                .first_frame = (uint32_t)batch->frames.count};
    if (!find_targets(intake, pid, record->time_ns, &sample.targets))
        return;
    if (batch_is_full(batch)) {
        intake->flaws.lost++;
        return;
    }
    struct space *space = pid > 0 ? spaces_get(&intake->spaces, pid) : NULL;
    add_chain(intake, space, record->sample.callchain, record->sample.callchain_count);
    /* With no chain, or in a VM that runs on this machine. */
    if (batch->frames.count == sample.first_frame) {
        uint16_t mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
        if (mode == PERF_RECORD_MISC_KERNEL)
            add_frame(batch, intake->spaces.kernel, record->sample.ip, (struct sighting){0});
        else if (mode != PERF_RECORD_MISC_USER || !add_user_frame(intake, space, record->sample.ip))
            add_frame(batch, NULL, 0, (struct sighting){0});
    }
    sample.frame_count = (uint16_t)(batch->frames.count - sample.first_frame);
    bool has_user_frames = batch->frames.items[batch->frames.count - 1].file != intake->spaces.kernel;
    sample.idle_task = pid == 0 && !has_user_frames;
    TEXT_COPY(sample.comm, name_of(pid, space, has_user_frames));
    VEC_PUSH(&batch->samples, sample);
}

static void take_record(void *context, const struct perf_record *record)
{
    struct intake *intake = context;
    if (record->type == PERF_RECORD_SAMPLE)
        add_sample(intake, record);
    else if (record->type == PERF_RECORD_THROTTLE)
        intake->flaws.throttled++;
    else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
        intake->flaws.lost += record->lost;
    else
        spaces_note(&intake->spaces, record);
    intake->doubtful |= record->type == PERF_RECORD_LOST;
}

void intake_read(struct intake *intake)
{
    spaces_sweep(&intake->spaces);
    sampler_collect(&intake->sampler);
    /* In between, so that the selection knows of every fork and exec that came before a sample. */
    selection_sync(intake->selection);
    sampler_deliver(&intake->sampler, take_record, intake);
    if (intake->doubtful)
        spaces_doubt(&intake->spaces);
    intake->doubtful = false;
    intake->converts.count = 0;
    /* After the records, which tell of the processes that have inherited their events. */
    meet_arrivals(intake);
    if (intake->spaces.met_limit && !intake->told_of_limit) {
        intake->told_of_limit = true;
        NOTES_ADD(intake->notes,
                  "there are too many processes or files to follow: some frames are [unknown]");
    }
}
