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

#define TASK_UNINTERRUPTIBLE 0x0002
#define TASK_NOLOAD 0x0400
#define PF_EXITING 0x00000004
#define PF_KTHREAD 0x00200000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live; /* the threads that have not begun to exit */
    /* The sums of the threads that have been released. */
    unsigned long nvcsw, nivcsw, min_flt, maj_flt;
    unsigned long long sum_sched_runtime;
};

struct rq {
    struct task_struct *curr;
    int cpu;
    __u64 clock;
    __u64 clock_task;         /* without the time that the scheduler charges to no task */
    __u64 prev_steal_time_rq; /* the steal that is left out of `clock_task`, with PARAVIRT_TIME_ACCOUNTING */
};

struct cfs_rq {
    struct rq *rq;
};

struct sched_entity {
    unsigned char sched_delayed; /* from Linux 6.12 */
    __u64 exec_start, sum_exec_runtime, nr_migrations;
    struct cfs_rq *cfs_rq;
};

struct sched_info {
    unsigned long long run_delay, last_arrival, last_queued;
};

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct kernfs_node {
    struct kernfs_node *parent;
    const char *name;
    __u64 id;
};

struct kernfs_node___from_6_15 {
    struct kernfs_node *__parent; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
};

struct cgroup {
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct qstr d_name;
};

struct path {
    struct dentry *dentry;
};

struct file {
    struct path f_path;
    unsigned int f_mode;
    struct inode *f_inode;
    void *private_data;
    struct hlist_head *f_ep;
};

struct mm_struct {
    unsigned long arg_start, arg_end;
    struct file *exe_file;
};

typedef struct {
    unsigned int val;
} kuid_t;

struct cred {
    kuid_t uid, euid;
};

struct linux_binprm {
    unsigned int per_clear, interp_flags;
};

struct task_io_accounting {
    __u64 read_bytes, write_bytes;
};

struct pt_regs___x86 {
    unsigned long ip, sp, orig_ax;
};

struct pt_regs___arm64 {
    __u64 pc, sp;
    int syscallno;
};

struct gendisk {
    int major, first_minor;
};

struct block_device {
    struct gendisk *bd_disk;
};

struct bvec_iter {
    unsigned int bi_size;
};

struct bio {
    struct block_device *bi_bdev;
    unsigned int bi_opf;
    struct bvec_iter bi_iter;
};

struct bio___before_5_12 {
    struct gendisk *bi_disk;
};

/* It is gone from Linux 5.11. */
struct hd_struct {
    int partno;
};

struct task_struct {
    unsigned int __state; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
    unsigned int flags;
    unsigned int in_iowait : 1, frozen : 1;
    int pid, tgid, nr_cpus_allowed;
    char comm[16];
    struct signal_struct *signal;
    struct sched_entity se;
    struct sched_info sched_info;
    unsigned long nvcsw, nivcsw, min_flt, maj_flt;
    __u64 start_time, self_exec_id, stime;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct css_set *cgroups;
    struct mm_struct *mm;
    struct files_struct *files;
    const struct cred *cred;
    struct task_io_accounting ioac;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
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

/* Idle kernel threads sleep uninterruptibly too. */
static __always_inline int task_is_blocked(const struct task_struct *task)
{
    return (task_state(task) & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
}
