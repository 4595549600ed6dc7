/* What code each process has mapped, kept up by the kernel's records so that it outlasts the process. */
#pragma once

#include "base/map.h"
#include "perf/record.h"
#include "profile/batch.h"

struct mapping {
    uint64_t start, end, offset;
    struct code_file *file; /* NULL for anonymous code */
};

struct space {
    pid_t pid, parent;
    char comm[COMM_SIZE];
    bool known; /* its mappings are whole: it was seen from its exec, or /proc has been read */
    VEC(struct mapping) mappings; /* by address */
    struct code_file *jit;

    /* Where each thread has its own events: whether this process has them, and for which targets. */
    bool attached;
    struct target_set targets;
};

struct spaces {
    struct map by_pid;
    int_vec ended; /* pids whose first thread has ended; negated once the whole process was seen gone */
    size_t mapping_count;
    bool inherit_targets;

    struct map files_by_hash;
    VEC(struct code_file *) files;
    struct code_file *kernel;
    size_t jit_count;
    bool met_limit; /* some processes, mappings or files were not kept */
};

void spaces_init(struct spaces *spaces, bool inherit_targets);
void spaces_deinit(struct spaces *spaces);

/* Follows a fork, an exec, a renaming, a new mapping or an exit. Other records are passed over. */
void spaces_note(struct spaces *spaces, const struct perf_record *record);
/* For when records were lost: each process is read from /proc again when it is next needed. */
void spaces_doubt(struct spaces *spaces);
/* Forgets the processes that have ended. Call it before reading more records, not in their midst. */
void spaces_sweep(struct spaces *spaces);

/* For a process that began before the records did, and may end before /proc is read. */
void spaces_suggest_name(struct spaces *spaces, pid_t pid, const char *comm);
/* Reads /proc for a process that is not known. NULL if there are too many. */
struct space *spaces_get(struct spaces *spaces, pid_t pid);
/* The mapping that has this address, or NULL. */
const struct mapping *space_find(const struct space *space, uint64_t address);
/* What stands for the process's anonymous code; NULL if there are too many files. */
struct code_file *spaces_jit_of(struct spaces *spaces, struct space *space);
