/*
 * Reads a file of /proc/PID in other threads. The kernel takes cmdline and maps from the process's address
 * space, so a read waits for as long as that process is swapping or holds its mmap lock.
 */
#pragma once

#include <stdint.h>
#include <uv.h>

struct proc_reader;

struct proc_reader_options {
    const char *file; /* such as "cmdline" */
    size_t size_max;  /* the rest of the file is left out */
    /* Called from the loop. `text` is terminated, and is empty if the file is or cannot be read. */
    void (*done)(void *context, uint64_t tag, char *text, size_t size);
    void *context;
};

struct proc_reader *proc_reader_create(uv_loop_t *loop, const struct proc_reader_options *options);
/* It does not wait for reads that are in progress. `done` must not call it. NULL is ignored. */
void proc_reader_destroy(struct proc_reader *reader);

/* Returns the tag that `done` will get, which is never 0. Its low 32 bits are `label`. */
uint64_t proc_reader_request(struct proc_reader *reader, pid_t pid, uint32_t label);

/*
 * The same, but it reads nothing. `done` gets the tag, with the label 0, once every earlier read has either
 * finished or been stuck for half a second.
 */
uint64_t proc_reader_request_barrier(struct proc_reader *reader);
