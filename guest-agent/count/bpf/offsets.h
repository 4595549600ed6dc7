/* Where the members that the BPF program reads lie in the running kernel's structs. */
#pragma once

#include <stdint.h>

#include "count/bpf/layout.h"

struct kernel_layout {
    uint32_t tid_offset, pid_offset;
    struct shared_offsets offsets;
};

/* Each group of offsets that belongs together is known as a whole, or is 0. All are 0 without BTF. */
const struct kernel_layout *offsets_find(void);
