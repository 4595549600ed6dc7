/* The BPF program's counters, mapped into this process. Reading them takes no system call and no right. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "model/exits.h"
#include "privsep/bpf_layout.h"

/* Set `row_size` and `writable`, and zero the rest. */
struct bpf_memory {
    size_t row_size;
    bool writable;
    struct layout_vm *vms; /* LAYOUT_VMS of them */
    VEC(uint8_t *) banks;
};

static inline size_t layout_row_size(enum exits_mode mode)
{
    return mode == EXITS_DETAIL ? sizeof(struct layout_detailed_row)
           : mode == EXITS_TIME ? sizeof(struct layout_timed_row)
                                : sizeof(struct layout_row);
}

/* The descriptors stay the caller's. Banks come in the order of their numbers. */
int bpf_memory_map_vms(struct bpf_memory *memory, int fd, struct error *error);
int bpf_memory_map_bank(struct bpf_memory *memory, int fd, struct error *error);
void bpf_memory_deinit(struct bpf_memory *memory);

size_t bpf_memory_row_count(const struct bpf_memory *memory);
struct layout_row *bpf_memory_row(const struct bpf_memory *memory, size_t number);

/* One whole value, which the program may be writing on another CPU. */
#define BPF_MEMORY_READ(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
