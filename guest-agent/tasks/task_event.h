/* Something that has happened to a task, as perf's records or the BPF program report it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum task_event_kind {
    TASK_EVENT_FORK,
    TASK_EVENT_EXEC,
    TASK_EVENT_COMM,
    TASK_EVENT_MOVE, /* to another cgroup; perf does not report it */
    TASK_EVENT_EXIT,
    TASK_EVENT_LOST, /* events were lost because a ring buffer was full */
};

struct task_event {
    enum task_event_kind kind;
    uint64_t time_ns; /* CLOCK_MONOTONIC */
    pid_t pid, tid;
    pid_t parent_pid, parent_tid; /* of a fork */
    char comm[16];                /* of an exec or a comm change */
    /*
     * Only from the BPF program, and otherwise NULL: an exec's arguments, as in /proc/PID/cmdline, and the
     * file name of its executable; or the path of a move.
     */
    const char *text, *executable;
    size_t text_size;
    /* These are only from the BPF program too. */
    bool has_threads;
    int32_t threads; /* of the process, after the event */
    uint64_t cpu_ns; /* the task's CPU time so far */
    bool may_detach; /* the exec may have made the kernel drop the task's perf events */
};
