/* A batch of samples, passed from the event loop to the thread that unwinds and symbolizes them. */
#pragma once

#include <sys/types.h>

#include "model/profile.h"
#include "profile/offcpu/sleep_layout.h"
#include "profile/unwind/unwinder.h"

enum code_kind {
    CODE_ELF,
    CODE_KERNEL,
    CODE_VDSO,
    CODE_JIT,     /* all the anonymous code of one process */
    CODE_JITDUMP, /* no code: a JIT maps its jitdump file so that profilers find it */
    CODE_UNKNOWN, /* code without symbols, such as the vDSO of a 32-bit process */
};

/*
 * A file or other region that holds code. It lives as long as the profile. The symbolizing thread reads every
 * field except `announced`.
 */
struct code_file {
    uint32_t id; /* from 0, with no gaps */
    enum code_kind kind;
    uint64_t inode;
    bool announced; /* it has been in a batch */
    char path[];    /* as its process sees it; untrusted */
};

struct code_mapping {
    uint64_t start, end, offset;
    struct code_file *file; /* NULL for anonymous code */
};

/* The index of the first of some sorted mappings that ends after the address, or `count`. */
size_t code_mapping_after(const struct code_mapping *mappings, size_t count, uint64_t address);

/* A process as it was when some of the batch's samples were taken. */
struct batch_process {
    pid_t pid, parent;
    uint32_t first_mapping, mapping_count;
    /* Stands for its anonymous code; NULL if it has none, or there are too many. */
    const struct code_file *jit;
    uint64_t read_tag; /* not 0 while its mappings are being read */
};

struct target_set {
    uint64_t bits[WATCH_TARGETS_MAX / 64];
};

enum {
    COMM_SIZE = 16
};

/* A sample's stack. The addresses of a chain start with the innermost. */
struct sample_stack {
    const uint64_t *kernel_chain;
    size_t kernel_count;
    struct user_stack user;
};

struct raw_sample {
    uint64_t weight;
    struct target_set targets;
    char comm[COMM_SIZE], thread_name[COMM_SIZE];
    uint32_t process; /* its index in the batch plus 1, or 0 */
    uint32_t sleeper; /* the same, in an off-CPU profile */
    bool idle_task;
    bool stack_unread;   /* it has `stack_size` bytes of room for batch_read_stacks to fill */
    bool at_chain_limit; /* the kernel stopped its chain at kernel.perf_event_max_stack */

    /* Set by batch_add_sample. */
    bool has_registers;
    uint16_t kernel_count, user_count;
    uint32_t first_word, stack_size;
    uint64_t stack_address;
};

struct sample_batch {
    uint64_t number;
    bool urgent; /* it has a new file, which must be opened while its process is still alive */
    const struct code_file *kernel;
    VEC(struct raw_sample) samples;
    VEC(uint64_t) words; /* each sample's chains, registers and copy of the stack */
    VEC(struct batch_process) processes;
    VEC(struct code_mapping) mappings;
    VEC(struct sleeper) sleepers;
    size_t unread_processes;
};

void batch_deinit(struct sample_batch *batch);
/* Empties the batch but keeps its memory. */
void batch_reuse(struct sample_batch *batch, uint64_t number);
/* The number of bytes in use. */
size_t batch_size(const struct sample_batch *batch);

/* Both copy what they are given. */
void batch_set_mappings(struct sample_batch *batch, struct batch_process *process,
                        const struct code_mapping *mappings, size_t mapping_count, struct code_file *jit);
void batch_add_sample(struct sample_batch *batch, const struct raw_sample *sample,
                      const struct sample_stack *stack);

/* Copies the stacks of threads that were found asleep from their memory. It waits if that is swapped out. */
void batch_read_stacks(struct sample_batch *batch);

/* The results point into the batch. */
struct sample_stack batch_stack_of(const struct sample_batch *batch, const struct raw_sample *sample);
/* NULL if the sample has no process. */
const struct batch_process *batch_process_of(const struct sample_batch *batch,
                                             const struct raw_sample *sample);
/* NULL if nothing is mapped there, or if `process` is NULL. */
const struct code_mapping *batch_find_mapping(const struct sample_batch *batch,
                                              const struct batch_process *process, uint64_t address);

static inline void target_set_add(struct target_set *set, size_t target)
{
    set->bits[target / 64] |= UINT64_C(1) << target % 64;
}

static inline bool target_set_has(const struct target_set *set, size_t target)
{
    return set->bits[target / 64] >> target % 64 & 1;
}
