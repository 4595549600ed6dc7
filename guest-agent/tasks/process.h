/* A process as the tracker knows it. Times are CLOCK_MONOTONIC. Its names are untrusted. */
#pragma once

#include "base/proc.h"
#include "model/reading.h"
#include "tasks/task_event.h"

enum {
    PROCESS_COMM_LENGTH_MAX = 15
};

struct tracked_process {
    pid_t pid, parent_pid; /* its parent when it was first seen */
    uint64_t start_ticks;  /* 0 until /proc has been read for it */
    int32_t threads;
    bool kernel_thread;
    char comm[PROCESS_NAME_SIZE];

    /* It was forked between `start_ns` and `start_ns + start_uncertainty_ns`. */
    uint64_t start_ns, start_uncertainty_ns;
    bool forked_by_main_thread;
    /*
     * When a scan found this process or its ancestor without a fork record, so that its real parent is
     * unknown. Otherwise 0.
     */
    uint64_t unknown_origin_ns;
    uint64_t changed_ns; /* time of its latest fork, exec, comm change or exit */
    bool leader_exited;
    uint64_t exited_cpu_ns; /* of that thread and of those that exited after it, if the events say so */
    bool gone;              /* all its threads have exited */

    const struct task_event *event; /* while one of its events is being handled; otherwise NULL */

    /* Private to tasks/. */
    struct proc_reader *reader; /* of command lines */
    uint64_t read_tag;          /* of the read that is in progress, or 0 */
    /* Its command line, as in /proc, while an exec or a finished read is being handled; otherwise NULL. */
    const char *arguments;
    size_t arguments_size;
    struct process_names {
        bool known;
        /* File names, each of which may be empty. `argument` is its first argument, as ps shows it. */
        char executable[PROCESS_NAME_SIZE], argument[PROCESS_NAME_SIZE], script[PROCESS_NAME_SIZE];
        char full[PROCESS_NAME_SIZE]; /* what its comm was cut from */
    } names;
    struct process_container {
        char label[PROCESS_NAME_SIZE];
        uint64_t due_ns; /* when to look again; UINT64_MAX for not until it moves */
    } container;
    bool arguments_unread; /* since its exec */
    uint64_t exec_ns;
    unsigned listed_in; /* the number of the last scan that listed it */
    uint64_t read_ns;   /* when `threads` was read from /proc; it already includes older task events */
};

/*
 * These never wait for /proc/PID/cmdline. They give what is known, and start a read if that is not all. The
 * tracker tells its listeners when the read has finished.
 */

/* Its comm, extended past 15 bytes if its command line or executable gives the full name. */
const char *process_name(struct tracked_process *process);
const struct process_names *process_names(struct tracked_process *process);
/* Whether its comm may have been cut, and the rest is unknown. */
bool process_name_is_cut(struct tracked_process *process);
/* "container NAME" or "pod NAMESPACE/NAME", or empty. */
const char *process_container(struct tracked_process *process);
/* Takes the new program's names from the event, or forgets the old ones until they are next needed. */
void process_note_exec(struct tracked_process *process, const struct task_event *event);

enum {
    PROCESS_COMMAND_LINE_SIZE = 4096
};

/* The start of its command line, with spaces between the arguments. Returns false if it is not at hand. */
bool process_command_line(struct tracked_process *process, char line[PROCESS_COMMAND_LINE_SIZE]);

/* The CPU time of all its threads, including exited ones, as of the last scheduler update; or UNMEASURED. */
uint64_t process_cpu_ns(const struct tracked_process *process);

/* Reads /proc/PID/stat. Returns false if the pid no longer exists or has been reused. */
bool process_read_stat(struct tracked_process *process, struct proc_stat *stat);

/* Sets the start time from the value in /proc/PID/stat. */
void process_set_start_time(struct tracked_process *process, uint64_t start_ticks);
