/*
 * For BPF programs: the helpers, and those members of the kernel's structures that any of the programs reads.
 * libbpf finds their offsets in the running kernel's BTF. A name with ___ is another version of the same
 * type.
 */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

/* The kernel lets only programs that declare this read its memory and its counters. */
#define DECLARE_LICENSE char program_license[] SEC("license") = "Dual MIT/GPL"

#define PF_KTHREAD 0x00200000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live; /* the threads that have not begun to exit */
};

struct task_struct {
    unsigned int __state; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
    unsigned int flags;
    int pid, tgid;
    char comm[16];
    struct signal_struct *signal;
};

struct task_struct___before_5_14 {
    long state;
};

#pragma clang attribute pop

static __always_inline __u32 task_state(const struct task_struct *task)
{
    if (bpf_core_field_exists(task->__state))
        return task->__state;
    return (__u32)((const struct task_struct___before_5_14 *)task)->state;
}
