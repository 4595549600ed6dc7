#include "profile/aggregate/batch.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/scope.h"
#include "base/text.h"

size_t code_mapping_after(const struct code_mapping *mappings, size_t count, uint64_t address)
{
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (mappings[middle].end <= address)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

void batch_deinit(struct sample_batch *batch)
{
    VEC_FREE(&batch->samples);
    VEC_FREE(&batch->words);
    VEC_FREE(&batch->processes);
    VEC_FREE(&batch->mappings);
    VEC_FREE(&batch->sleepers);
}

void batch_reuse(struct sample_batch *batch, uint64_t number)
{
    batch->number = number;
    batch->urgent = false;
    batch->samples.count = batch->words.count = batch->processes.count = 0;
    batch->mappings.count = batch->sleepers.count = batch->unread_processes = 0;
}

#define USED_BYTES(vec) ((vec).count * sizeof *(vec).items)

size_t batch_size(const struct sample_batch *batch)
{
    return USED_BYTES(batch->samples) + USED_BYTES(batch->words) + USED_BYTES(batch->processes) +
           USED_BYTES(batch->mappings) + USED_BYTES(batch->sleepers);
}

static void announce(struct sample_batch *batch, struct code_file *file)
{
    if (file && !file->announced)
        batch->urgent = file->announced = true;
}

void batch_set_mappings(struct sample_batch *batch, struct batch_process *process,
                        const struct code_mapping *mappings, size_t mapping_count, struct code_file *jit)
{
    process->first_mapping = (uint32_t)batch->mappings.count;
    process->mapping_count = (uint32_t)mapping_count;
    process->jit = jit;
    for (size_t i = 0; i < mapping_count; i++) {
        VEC_PUSH(&batch->mappings, mappings[i]);
        announce(batch, mappings[i].file);
    }
    announce(batch, jit);
}

static void append_bytes(struct sample_batch *batch, const void *bytes, size_t size)
{
    size_t count = (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    VEC_RESERVE(&batch->words, batch->words.count + count);
    if (size && bytes)
        memcpy(batch->words.items + batch->words.count, bytes, size);
    batch->words.count += count;
}

void batch_add_sample(struct sample_batch *batch, const struct raw_sample *sample,
                      const struct sample_stack *stack)
{
    const struct user_stack *user = &stack->user;
    struct raw_sample *added = VEC_ADD(&batch->samples);
    *added = *sample;
    added->has_registers = user->registers != NULL;
    added->kernel_count = (uint16_t)stack->kernel_count;
    added->user_count = (uint16_t)user->chain_count;
    added->first_word = (uint32_t)batch->words.count;
    added->stack_size = (uint32_t)user->size;
    added->stack_address = user->address;
    append_bytes(batch, stack->kernel_chain, stack->kernel_count * sizeof(uint64_t));
    append_bytes(batch, user->chain, user->chain_count * sizeof(uint64_t));
    append_bytes(batch, user->registers, user->registers ? UNWIND_REGISTERS * sizeof(uint64_t) : 0);
    append_bytes(batch, user->bytes, user->size);
}

struct sample_stack batch_stack_of(const struct sample_batch *batch, const struct raw_sample *sample)
{
    const uint64_t *kernel = batch->words.items + sample->first_word, *chain = kernel + sample->kernel_count;
    const uint64_t *registers = chain + sample->user_count;
    return (struct sample_stack){
        kernel,
        sample->kernel_count,
        {.chain = chain,
         .chain_count = sample->user_count,
         .registers = sample->has_registers ? registers : NULL,
         .address = sample->stack_address,
         .bytes = (const uint8_t *)(registers + (sample->has_registers ? UNWIND_REGISTERS : 0)),
         .size = sample->stack_size},
    };
}

/* If a thread has woken meanwhile, its stack may have changed, but then its sleep was too short to matter. */
void batch_read_stacks(struct sample_batch *batch)
{
    VEC_EACH(sample, &batch->samples) {
        if (!sample->stack_unread || !sample->stack_size)
            continue;
        char path[64];
        TEXT_FORMAT(path, "/proc/%u/mem", batch->sleepers.items[sample->sleeper - 1].tid);
        AUTO_CLOSE int fd = sample->stack_address > INT64_MAX ? -1 : open(path, O_RDONLY | O_CLOEXEC);
        void *room = (void *)batch_stack_of(batch, sample).user.bytes;
        ssize_t got = fd < 0 ? 0 : pread(fd, room, sample->stack_size, (off_t)sample->stack_address);
        sample->stack_size = (uint32_t)MAX(got, 0);
    }
}

const struct batch_process *batch_process_of(const struct sample_batch *batch,
                                             const struct raw_sample *sample)
{
    return sample->process ? &batch->processes.items[sample->process - 1] : NULL;
}

const struct code_mapping *batch_find_mapping(const struct sample_batch *batch,
                                              const struct batch_process *process, uint64_t address)
{
    if (!process || !process->mapping_count)
        return NULL;
    const struct code_mapping *mappings = batch->mappings.items + process->first_mapping;
    size_t index = code_mapping_after(mappings, process->mapping_count, address);
    return index < process->mapping_count && mappings[index].start <= address ? &mappings[index] : NULL;
}
