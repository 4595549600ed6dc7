#include "profile/sleep_decoder.h"

#include <fcntl.h>

#include "base/scope.h"
#include "base/text.h"
#include "profile/unwind/registers.h"

enum {
    SCANNED_BATCH_SIZE = 4 << 20,
    /* Go on arm64 keeps its frame record below the stack pointer. */
    BELOW_STACK_POINTER = 16,
};

/* Tests each target that has its own processes. */
static bool is_chosen(const struct sample_decoder *decoder, pid_t pid, size_t target)
{
    return !selection_target(decoder->selection, target)->everything &&
           selection_contains(decoder->selection, target, pid);
}

/* Idle kernel threads would fill a profile of the whole machine, so they are only in targets that choose
 * them. */
static bool keep_chosen_targets(const struct sample_decoder *decoder, pid_t pid, struct target_set *targets)
{
    bool any = false;
    *targets = (struct target_set){0};
    for (size_t target = 0; target < selection_target_count(decoder->selection); target++) {
        if (is_chosen(decoder, pid, target)) {
            target_set_add(targets, target);
            any = true;
        }
    }
    return any;
}

/* Returns false if the thread is in no target. The tracer then spends no more on its process. */
static bool identify(struct sample_decoder *decoder, const struct sleeper *sleeper, uint64_t time_ns,
                     struct raw_sample *sample)
{
    pid_t pid = (pid_t)sleeper->pid, tid = (pid_t)sleeper->tid;
    if (sample_decoder_identify(decoder, pid, tid, time_ns, sample) &&
        (!sleeper->is_kernel_thread || keep_chosen_targets(decoder, pid, &sample->targets)))
        return true;
    /* The process may have joined a target since this record. */
    if (sleeper->state != SLEEPER_ENDED && !keep_chosen_targets(decoder, pid, &sample->targets))
        sleep_tracer_ignore(decoder->sampler.tracer, pid, tid);
    return false;
}

static void add_end(struct sample_decoder *decoder, const struct sleeper *sleeper, uint64_t time_ns)
{
    struct raw_sample sample = {0};
    if (identify(decoder, sleeper, time_ns, &sample))
        sample_decoder_add_stack(decoder, (pid_t)sleeper->pid, &sample, (struct sample_stack){0}, sleeper);
}

void sleep_decoder_add_record(struct sample_decoder *decoder, const struct perf_record *record)
{
    struct sleeper sleeper;
    struct raw_sample sample = {0};
    if (record->sample.raw_size < sizeof sleeper)
        return;
    memcpy(&sleeper, record->sample.raw, sizeof sleeper);
    /* The end of a program at an exec belongs to the targets of that program, and not of the next. */
    if (sleeper.state == SLEEPER_ENDED)
        add_end(decoder, &sleeper, sleeper.changed_ns);
    else if (identify(decoder, &sleeper, record->time_ns, &sample))
        sample_decoder_add_record(decoder, &sample, record, &sleeper);
}

static void add_snapshot(struct sample_decoder *decoder, const struct sleep_snapshot *snapshot)
{
    struct raw_sample sample = {.stack_unread = true};
    if (!identify(decoder, &snapshot->sleeper, snapshot->sleeper.since_ns, &sample))
        return;
    uint64_t kernel_chain[SLEEP_KERNEL_FRAMES], saved[SLEEP_REGISTER_WORDS], registers[UNWIND_REGISTERS];
    memcpy(kernel_chain, snapshot->kernel_chain, sizeof kernel_chain);
    memcpy(saved, snapshot->registers, sizeof saved);
    registers_from_pt_regs(registers, saved);
    struct sample_stack stack = {kernel_chain, MIN(snapshot->kernel_count, (size_t)SLEEP_KERNEL_FRAMES), {0}};
    /* With --call-graph fp there is no chain from the kernel here, so the copy is needed as well. */
    size_t size = decoder->sampler.sampling.setup.stack_size;
    if (!snapshot->sleeper.is_kernel_thread && registers[UNWIND_PC])
        stack.user = (struct user_stack){.registers = registers,
                                         .address = registers[UNWIND_SP] - BELOW_STACK_POINTER,
                                         .size = size ? size : PROFILE_STACK_SIZE_DEFAULT};
    sample_decoder_add_stack(decoder, (pid_t)snapshot->sleeper.pid, &sample, stack, &snapshot->sleeper);
}

bool sleep_decoder_scan(struct sample_decoder *decoder)
{
    struct sleep_snapshot snapshot;
    while (batch_size(&decoder->batch) < MIN(decoder->batch_room / 2, (size_t)SCANNED_BATCH_SIZE)) {
        if (!sleep_tracer_next_snapshot(decoder->sampler.tracer, &snapshot))
            return false;
        add_snapshot(decoder, &snapshot);
        decoder->batch.urgent = true;
    }
    return decoder->batch.urgent = true;
}

int sleep_decoder_start(struct sample_decoder *decoder, struct error *error)
{
    if (sleep_tracer_start(decoder->sampler.tracer, error) < 0)
        return -1;
    if (!sleep_tracer_request_scan(decoder->sampler.tracer))
        notices_say(decoder->notes,
                    "sleeps that began before the profile are left out: they need Linux 5.15 or later");
    return 0;
}

bool sleep_decoder_finish(struct sample_decoder *decoder)
{
    struct sleeper sleeper;
    while (batch_size(&decoder->batch) < decoder->batch_room) {
        if (!sleep_tracer_take_thread(decoder->sampler.tracer, &sleeper))
            break;
        add_end(decoder, &sleeper, UINT64_MAX);
    }
    if (sleep_tracer_overflowed(decoder->sampler.tracer))
        notices_say(decoder->notes, "the number of threads grew too far, so the sleeps of some are left out");
    return batch_size(&decoder->batch) < decoder->batch_room;
}
