/*
 * The executable mappings of each process. They are updated from perf records, so they are still known after
 * the process has exited.
 */
#pragma once

#include "base/map.h"
#include "perf/record.h"
#include "profile/aggregate/batch.h"
#include "tasks/proc_reader.h"

struct process_maps {
    pid_t pid, parent;
    char comm[COMM_SIZE];
    bool complete;     /* all mappings are known: we saw its exec, or have asked for /proc/PID/maps */
    uint64_t read_tag; /* of that read, until it has finished */
    VEC(struct code_mapping) mappings; /* by address */
    struct code_file *jit;
    /* Its copy in a batch, which is valid until the mappings change. */
    uint64_t copied_to_batch;
    uint32_t copy;

    /* Only for per-thread sampling: whether this process has events, and for which targets. */
    bool attached;
    struct target_set targets;
};

struct maps_table {
    struct proc_reader *reader; /* borrowed; it reads "maps", and its results go to maps_table_fill */
    size_t limit_divisor;
    struct map by_pid;
    int_vec exited; /* pids whose main thread has exited; negated once the whole process is gone */
    size_t mapping_count;
    bool inherit_targets;

    struct map files_by_hash;
    VEC(struct code_file *) files;
    struct code_file *kernel;
    size_t jit_count;
    bool hit_limit; /* some processes, mappings or files were not kept */
};

void maps_table_init(struct maps_table *table, bool inherit_targets, struct proc_reader *reader,
                     size_t limit_divisor);
void maps_table_deinit(struct maps_table *table);

/* Applies a fork, exec, comm, mmap or exit record. Other records are ignored. */
void maps_table_apply(struct maps_table *table, const struct perf_record *record);
/* Call it when records were lost. Each process is then read from /proc again when it is next needed. */
void maps_table_invalidate(struct maps_table *table);
/* Removes exited processes. Call it before reading more records, never in the middle of them. */
void maps_table_sweep(struct maps_table *table);

/* Sets the name of a process that started before recording did, in case it exits before /proc is read. */
void maps_table_suggest_name(struct maps_table *table, pid_t pid, const char *comm);
/* Takes the result of a read, and completes the process's copies in `batch`. */
void maps_table_fill(struct maps_table *table, uint64_t tag, char *text, struct sample_batch *batch);

/* Returns a process's maps, and starts a read if they are incomplete. NULL if there are too many processes.
 */
struct process_maps *maps_table_get(struct maps_table *table, pid_t pid);
/* The same for a table that has no reader and gets no records. It waits for /proc/PID/maps. */
struct process_maps *maps_table_read_now(struct maps_table *table, pid_t pid);
/* The files stay. */
void maps_table_forget_processes(struct maps_table *table);
/* Copies the process into the batch unless it is there already. Returns the value for a sample's `process`.
 */
uint32_t maps_table_copy_to_batch(struct maps_table *table, struct process_maps *maps,
                                  struct sample_batch *batch);
