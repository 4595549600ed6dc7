/* Facts about processes and CPUs, from /proc and /sys. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

struct proc_stat {
    char comm[64]; /* as the process set it: untrusted */
    char state;
    pid_t parent;
    bool kernel_thread, forked_without_exec;
    bool exiting; /* its main thread has begun to exit */
    uint32_t threads;
    /* In clock ticks. The pid and `start_ticks` together name one process for good. */
    uint64_t user_ticks, system_ticks, start_ticks;
    uint64_t child_user_ticks, child_system_ticks; /* of the children that it has waited for */
    uint64_t io_wait_ticks;                        /* 0 without delay accounting */
    uint64_t major_faults;
    uint32_t last_cpu;
};

bool proc_parse_stat(const char *text, struct proc_stat *stat);
bool proc_read_stat(pid_t pid, struct proc_stat *stat);

/* Replaces `cpus` with those of a list such as "0-3,8". */
bool proc_parse_cpu_list(const char *text, int_vec *cpus);
int proc_online_cpus(int_vec *cpus);
/* With nohz_full, the scheduler's times of a running task can be a second behind. */
bool proc_has_tickless_cpus(void);

/* Raises the soft limit on descriptors to the hard one, and returns it. */
uint64_t proc_raise_fd_limit(void);
