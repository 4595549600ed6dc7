/* A process of this machine, as the tracker knows it. Times are CLOCK_MONOTONIC. Its names are untrusted. */
#pragma once

#include "base/proc.h"
#include "model/reading.h"

enum {
    PROCESS_COMM_LENGTH_MAX = 15
};

struct process {
    pid_t pid;
    uint64_t start_ticks; /* 0 until /proc has been read for it */
    int32_t threads;
    bool kernel_thread;
    char comm[PROCESS_NAME_SIZE];

    /* It was made between `born_ns` and `born_ns + born_slack_ns`. */
    uint64_t born_ns, born_slack_ns;
    bool born_of_main_thread;
    /* When a scan found it, or its ancestor, with no record of its birth: anyone may have started it. Or 0.
     */
    uint64_t stray_ns;
    uint64_t changed_ns; /* its latest birth, exec, renaming or end */
    bool leader_exited;
    bool gone; /* all its threads have ended */

    /* Private to select/. */
    struct {
        bool known;
        bool cut; /* comm is full, and nothing tells the rest */
        char whole[PROCESS_NAME_SIZE], executable[PROCESS_NAME_SIZE];
    } names;
    uint64_t exec_ns;
    unsigned listed_in; /* the number of a scan */
    uint64_t read_ns;   /* when `threads` came from /proc: older records are in it already */
};

/* Its comm, completed past 15 bytes where its executable or its command line tells how. */
const char *process_name(struct process *process);
/* The base name of its executable, or empty. */
const char *process_executable(struct process *process);

enum {
    PROCESS_COMMAND_LINE_SIZE = 4096
};

/* The start of its command line, with spaces between the arguments. False while it has none. */
bool process_command_line(const struct process *process, char line[PROCESS_COMMAND_LINE_SIZE]);

/* The CPU time of all its threads, ended ones too, as of the scheduler's last look; or UNMEASURED. */
uint64_t process_cpu_ns(const struct process *process);

/* Reads /proc. False if the pid is free, or is another process's by now. */
bool process_confirm(struct process *process, struct proc_stat *stat);

/* Sets the time of birth from what /proc says. */
void process_date(struct process *process, uint64_t start_ticks);
