/* The broker's side of counting exits with BPF: which VMs are watched, and enough rows for their threads. */
#pragma once

#include "privileged/exits_program.h"
#include "privsep/bpf_memory.h"

struct bpf_slot {
    uint32_t pid, serial, vcpus; /* the serial is 0 in a free slot */
    uint64_t start_ticks;
    bool is_retired; /* another VMM has its pid */
};

/* All zeroes is one whose program is not loaded. */
struct exits_bpf {
    struct exits_program program;
    struct bpf_memory memory;
    int_vec bank_fds;
    VEC(struct bpf_slot) slots; /* by index */
    uint32_t last_serial;
};
