#include "profile/sample_decoder.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "profile/sleep_decoder.h"
#include "profile/unwind/registers.h"

enum {
    /* The maps of only this many processes are read ahead at a time. */
    PENDING_AT_ONCE = 64,
    /* A batch only fills up while the previous one is stuck on a slow file. */
    BATCH_SIZE_USUAL_MAX = 16 << 20,
    MAPS_SIZE_MAX = 16 << 20,
};

static void on_maps_read(void *context, uint64_t tag, char *text, size_t size)
{
    (void)size;
    struct sample_decoder *decoder = context;
    maps_table_fill(&decoder->maps_table, tag, text, &decoder->batch);
}

void sample_decoder_init(struct sample_decoder *decoder, uv_loop_t *loop, const struct memory_limits *limits,
                         bool inherit, bool per_thread, struct notices *notes)
{
    int64_t depth;
    if (!file_read_number(&depth, "/proc/sys/kernel/perf_event_max_stack") || depth <= 0)
        depth = PERF_MAX_STACK_DEPTH;
    *decoder = (struct sample_decoder){
        .notes = notes, .per_thread = per_thread, .chain_max = (size_t)depth, .batch.number = 1};
    decoder->batch_room = limits->batch / 3 * 2;
    decoder->thread_names.limit_divisor = limits->table_divisor;
    struct proc_reader_options maps = {"maps", MIN(limits->batch, (size_t)MAPS_SIZE_MAX), on_maps_read,
                                       decoder};
    decoder->maps_reader = proc_reader_create(loop, &maps);
    maps_table_init(&decoder->maps_table, inherit, decoder->maps_reader, limits->table_divisor);
}

void sample_decoder_close(struct sample_decoder *decoder)
{
    if (decoder->sampler.tracer)
        sleep_tracer_stop(decoder->sampler.tracer);
    sampler_deinit(&decoder->sampler);
    proc_reader_destroy(decoder->maps_reader);
}

void sample_decoder_deinit(struct sample_decoder *decoder)
{
    maps_table_deinit(&decoder->maps_table);
    thread_names_deinit(&decoder->thread_names);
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
    if (decoder->sampler.tracer && sleep_tracer_unignore(decoder->sampler.tracer, process->pid))
        sleep_tracer_request_scan(decoder->sampler.tracer);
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
                         struct selection *selection, struct sleep_tracer *tracer, struct error *error)
{
    decoder->selection = selection;
    bool everything = false;
    for (size_t target = 0; target < selection_target_count(selection); target++)
        everything |= selection_target(selection, target)->everything;
    if (everything && !sampling->whole_machine)
        return error_set(error, "sampling the whole machine needs root: choose processes of your own with "
                                "-n or -p, or give a command after --");
    /* A clock also fires on idle CPUs, whose samples belong to no process. */
    struct sampling_config narrowed = *sampling;
    narrowed.encoding.attrs[0].exclude_idle |= !everything && sampling->setup.period_ns;
    if (sampler_init(&decoder->sampler, &narrowed, tracer, error) < 0)
        return -1;
    size_t rings_size = decoder->sampler.sampling.ring_size * decoder->sampler.rings.rings.count;
    decoder->batch_room = MIN(decoder->batch_room, MAX((size_t)BATCH_SIZE_USUAL_MAX, rings_size));
    load_pending(decoder);
    return tracer ? sleep_decoder_start(decoder, error) : 0;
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

static bool find_targets(const struct sample_decoder *decoder, pid_t pid, pid_t tid, uint64_t time_ns,
                         struct target_set *targets)
{
    const struct process_maps *maps = map_get(&decoder->maps_table.by_pid, (uint32_t)pid);
    bool any = false;
    for (size_t target = 0; target < selection_target_count(decoder->selection); target++) {
        if (!selection_takes_thread(decoder->selection, target, pid, tid))
            continue;
        if (selection_target(decoder->selection, target)->everything ||
            (maps && target_set_has(&maps->targets, target)) ||
            was_in_target(decoder, target, pid, time_ns)) {
            target_set_add(targets, target);
            any = true;
        }
    }
    return any;
}

static const char *name_of(pid_t pid, const struct process_maps *maps)
{
    if (maps && maps->comm[0])
        return maps->comm;
    /* An exited task has the pid -1. */
    return pid == 0 ? "swapper" : pid < 0 ? "[ending]" : "[unknown]";
}

bool sample_decoder_identify(struct sample_decoder *decoder, pid_t pid, pid_t tid, uint64_t time_ns,
                             struct raw_sample *sample)
{
    if (!find_targets(decoder, pid, tid, time_ns, &sample->targets))
        return false;
    TEXT_COPY(sample->comm, name_of(pid, pid > 0 ? maps_table_get(&decoder->maps_table, pid) : NULL));
    const char *name =
        decoder->per_thread && pid > 0 ? thread_names_get(&decoder->thread_names, pid, tid) : NULL;
    TEXT_COPY(sample->thread_name, name ? name : sample->comm);
    return true;
}

void sample_decoder_add_stack(struct sample_decoder *decoder, pid_t pid, struct raw_sample *sample,
                              struct sample_stack stack, const struct sleeper *sleeper)
{
    struct sample_batch *batch = &decoder->batch;
    size_t room = decoder->batch_room;
    if (batch_size(batch) >= room + room / 2) {
        decoder->flaws.lost++;
        return;
    }
    /* Without its copy of the stack, a sample still has its function, and callers that keep frame pointers.
     */
    if (batch_size(batch) >= room && stack.user.size) {
        stack.user.size = 0;
        decoder->dropped_stacks = true;
        notices_say_once(decoder->notes,
                         "the agent could not keep up, so some call chains are truncated: lower -F");
    }
    bool has_user_part = stack.user.chain_count || stack.user.registers;
    struct process_maps *maps = has_user_part && pid > 0 ? maps_table_get(&decoder->maps_table, pid) : NULL;
    sample->process = maps ? maps_table_copy_to_batch(&decoder->maps_table, maps, batch) : 0;
    sample->idle_task = pid == 0 && !has_user_part;
    /* A task outside the agent's pid namespace has the pid 0, like the idle task. */
    if (pid == 0 && has_user_part) {
        TEXT_COPY(sample->comm, "[outside]");
        TEXT_COPY(sample->thread_name, "[outside]");
    }
    if (sleeper) {
        VEC_PUSH(&batch->sleepers, *sleeper);
        sample->sleeper = (uint32_t)batch->sleepers.count;
    }
    batch->kernel = decoder->maps_table.kernel;
    batch_add_sample(batch, sample, &stack);
}

/* The kernel's chain has a mark before each of its parts. */
static struct sample_stack split_chain(const struct perf_record *record)
{
    struct sample_stack stack = {0};
    const uint64_t *chain = record->sample.callchain;
    for (size_t mark = 0, end; mark < record->sample.callchain_count; mark = end) {
        for (end = mark + 1; end < record->sample.callchain_count && chain[end] < PERF_CONTEXT_MAX;)
            end++;
        if (chain[mark] == PERF_CONTEXT_KERNEL) {
            stack.kernel_chain = chain + mark + 1;
            stack.kernel_count = end - mark - 1;
        } else if (chain[mark] == PERF_CONTEXT_USER) {
            stack.user.chain = chain + mark + 1;
            stack.user.chain_count = end - mark - 1;
        }
    }
    return stack;
}

void sample_decoder_add_record(struct sample_decoder *decoder, struct raw_sample *sample,
                               const struct perf_record *record, const struct sleeper *sleeper)
{
    struct sample_stack stack = split_chain(record);
    sample->at_chain_limit = stack.kernel_count + stack.user.chain_count >= decoder->chain_max;
    /* A sample has no chain if the kernel had no buffer for it, or if it was taken in a VM of this machine.
     */
    uint16_t mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (!stack.kernel_count && !stack.user.chain_count && mode == PERF_RECORD_MISC_KERNEL)
        stack = (struct sample_stack){.kernel_chain = &record->sample.ip, .kernel_count = 1};
    else if (!stack.kernel_count && !stack.user.chain_count && mode == PERF_RECORD_MISC_USER)
        stack.user = (struct user_stack){.chain = &record->sample.ip, .chain_count = 1};

    uint64_t registers[UNWIND_REGISTERS];
    if (stack.user.chain_count && record->sample.registers_abi == PERF_SAMPLE_REGS_ABI_64) {
        registers_from_sample(registers, record->sample.registers);
        stack.user.registers = registers;
        stack.user.address = registers[UNWIND_SP];
        stack.user.bytes = record->sample.stack;
        stack.user.size = record->sample.stack_size;
    }
    sample_decoder_add_stack(decoder, (pid_t)record->pid, sample, stack, sleeper);
}

static void add_sample(struct sample_decoder *decoder, const struct perf_record *record)
{
    struct raw_sample sample = {.weight = record->sample.period};
    if (decoder->sampler.tracer)
        sleep_decoder_add_record(decoder, record);
    else if (sample_decoder_identify(decoder, (pid_t)record->pid, (pid_t)record->tid, record->time_ns,
                                     &sample))
        sample_decoder_add_record(decoder, &sample, record, NULL);
}

static void apply_task_record(struct sample_decoder *decoder, const struct perf_record *record)
{
    maps_table_apply(&decoder->maps_table, record);
    if (decoder->per_thread)
        thread_names_apply(&decoder->thread_names, record);
    /* Another process may get the pid. */
    if (decoder->sampler.tracer && record->type == PERF_RECORD_EXIT && record->pid == record->tid)
        sleep_tracer_unignore(decoder->sampler.tracer, (pid_t)record->pid);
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
        apply_task_record(decoder, record);
    decoder->lost_records |= record->type == PERF_RECORD_LOST;
}

/* One that joined while the rings were being read can have earlier samples that are still in them. */
static void forget_joiners_before(struct sample_decoder *decoder, uint64_t time_ns)
{
    size_t kept = 0;
    VEC_EACH(joiner, &decoder->late_joiners)
        if (joiner->since_ns >= time_ns)
            decoder->late_joiners.items[kept++] = *joiner;
    decoder->late_joiners.count = kept;
}

void sample_decoder_read(struct sample_decoder *decoder)
{
    uint64_t start_ns = clock_monotonic_ns();
    maps_table_sweep(&decoder->maps_table);
    thread_names_sweep(&decoder->thread_names);
    sampler_collect(&decoder->sampler);
    /* Sync between the two, so that the selection knows every fork and exec that preceded a sample. */
    selection_sync(decoder->selection);
    sampler_deliver(&decoder->sampler, decode_record, decoder);
    if (decoder->lost_records) {
        maps_table_invalidate(&decoder->maps_table);
        thread_names_deinit(&decoder->thread_names);
    }
    decoder->lost_records = false;
    forget_joiners_before(decoder, start_ns);
    /* Do this after the records, which show which processes have inherited their events. */
    load_pending(decoder);
    if (decoder->maps_table.hit_limit)
        notices_say_once(decoder->notes,
                         "there are too many processes or files to follow: some frames are [unknown]");
}

void sample_decoder_stop(struct sample_decoder *decoder)
{
    if (decoder->sampler.tracer)
        sleep_tracer_stop(decoder->sampler.tracer);
    sampler_stop(&decoder->sampler);
    sample_decoder_read(decoder);
}
