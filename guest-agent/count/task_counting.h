/*
 * Counts a target's processes task by task. Each member is counted by exactly one root: its own, or the one
 * that it inherited from. Where that is in doubt the root is closed, which takes the counters from all that
 * have them, and each of its members gets its own.
 */
#pragma once

#include "count/attached_process.h"
#include "count/process_rows.h"

struct family;

struct family_options {
    const struct plan *plan;
    enum reach reach;
    bool prompt;         /* every child is told of as it starts */
    bool keep_roots;     /* the first members are few and no others will match: their roots stay open */
    bool from_exec;      /* the first members wait to exec */
    struct tally *total; /* or NULL, for rows alone */
    struct rows *rows;   /* or NULL; needs REACH_THREADS */
};

struct family *family_create(const struct family_options *options);
/* Drops what has not been collected. */
void family_destroy(struct family *family);

/* As told by a selection. `since_ns` is from when it should have been counted; 0 for a first member. */
void family_join(struct family *family, struct process *process, const struct process *parent,
                 uint64_t since_ns);
void family_leave(struct family *family, struct process *process);
void family_detach(struct family *family, struct process *process, bool surely);
void family_overrun(struct family *family);

#define FAMILY_IDLE UINT64_MAX

/* Attaches to members that wait, until the deadline. Returns when to call again: 0 for at once. */
uint64_t family_work(struct family *family, uint64_t deadline_ns);

/* Brings the total and the rows up to now, and sets the total's cause if something is not being counted. */
void family_collect(struct family *family);
/* EVENT_COUNTED, unless it has members and could never count any. */
enum event_status family_status(const struct family *family);
