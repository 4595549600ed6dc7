/* A batch of samples, passed from the event loop to the thread that symbolizes them. */
#pragma once

#include <sys/types.h>

#include "model/profile.h"

enum code_kind {
    CODE_ELF,
    CODE_KERNEL,
    CODE_VDSO,
    CODE_JIT,     /* all the anonymous code of one process */
    CODE_UNKNOWN, /* code without symbols, such as the vDSO of a 32-bit process */
};

/*
 * A file or other region that holds code. It lives as long as the profile. The symbolizing thread reads every
 * field except `last_batch` and `location_index`.
 */
struct code_file {
    uint32_t id; /* from 0, with no gaps */
    enum code_kind kind;
    uint64_t inode;
    uint64_t last_batch;   /* the last batch that has a location for it */
    size_t location_index; /* the index of that location in the batch */
    char path[];           /* as its process sees it; untrusted */
};

/*
 * A process that has the file mapped. Through it the file can be opened even if it was deleted or is in a
 * container.
 */
struct file_location {
    const struct code_file *file;
    pid_t pid, parent;
    uint64_t start, end;
};

struct raw_frame {
    const struct code_file *file; /* NULL if nothing was mapped there */
    uint64_t address;             /* for the kernel and a JIT; else the offset in the file */
};

struct target_set {
    uint64_t bits[WATCH_TARGETS_MAX / 64];
};

enum {
    COMM_SIZE = 16
};

struct raw_sample {
    uint64_t weight;
    struct target_set targets;
    char comm[COMM_SIZE];
    uint32_t first_frame; /* the leaf */
    uint16_t frame_count;
    bool idle_task;
};

struct sample_batch {
    uint64_t number;
    bool urgent; /* it has a new file, which must be opened while its process is still alive */
    VEC(struct raw_sample) samples;
    VEC(struct raw_frame) frames;
    VEC(struct file_location) locations; /* one for each file that its frames are in */
};

void batch_deinit(struct sample_batch *batch);
/* Empties the batch but keeps its memory. */
void batch_reuse(struct sample_batch *batch, uint64_t number);
/* A batch only fills up while the previous one is stuck on a slow file. */
bool batch_is_full(const struct sample_batch *batch);

static inline void target_set_add(struct target_set *set, size_t target)
{
    set->bits[target / 64] |= UINT64_C(1) << target % 64;
}

static inline bool target_set_has(const struct target_set *set, size_t target)
{
    return set->bits[target / 64] >> target % 64 & 1;
}
