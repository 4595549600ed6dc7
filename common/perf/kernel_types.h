/*
 * Finds where the members of the running kernel's structs lie, from its BTF. libbpf would hold all of the
 * kernel's types in memory to do this, which is several times what the rest of the agent needs.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KERNEL_TYPES_PATH "/sys/kernel/btf/vmlinux"

struct kernel_member {
    const char *type, *name; /* "task_struct", "pid". The member may be in an anonymous struct or union. */
    bool found;
    uint32_t bit_offset;
};

/* Leaves `found` false for a member that the kernel lacks, and for all of them if it has no BTF. */
void kernel_types_find(const char *path, struct kernel_member *members, size_t count);
