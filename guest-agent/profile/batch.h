/* Samples on their way from the event loop to the thread that names them. */
#pragma once

#include <sys/types.h>

#include "model/profile.h"

enum code_kind {
    CODE_ELF,
    CODE_KERNEL,
    CODE_VDSO,
    CODE_JIT,      /* all the anonymous code of one process */
    CODE_NAMELESS, /* code that nothing describes, such as the vDSO of a 32-bit process */
};

/* Something that holds code. It lasts as long as the profile; the naming thread reads all but `seen_*`. */
struct code_file {
    uint32_t id; /* from 0, with no gaps */
    enum code_kind kind;
    uint64_t inode;
    uint64_t seen_in; /* the last batch that has a sighting of it */
    size_t seen_at;   /* the index of that sighting */
    char path[];      /* as its process sees it; untrusted */
};

/* Where a file was in use: the way to it, even if it was deleted or is in a container. */
struct sighting {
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

struct batch {
    uint64_t number;
    bool urgent; /* it has a file's first sighting, which is of use only while the process lives */
    VEC(struct raw_sample) samples;
    VEC(struct raw_frame) frames;
    VEC(struct sighting) sightings; /* one for each file that its frames are in */
};

void batch_deinit(struct batch *batch);
/* Empties it, keeping its memory. */
void batch_reuse(struct batch *batch, uint64_t number);
/* It fills up only while the batch before it is stuck on a slow file. */
bool batch_is_full(const struct batch *batch);

static inline void target_set_add(struct target_set *set, size_t target)
{
    set->bits[target / 64] |= UINT64_C(1) << target % 64;
}

static inline bool target_set_has(const struct target_set *set, size_t target)
{
    return set->bits[target / 64] >> target % 64 & 1;
}
