/* The loaded BPF program of shared counting, and its maps. Private to shared/. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/vec.h"
#include "count/bpf/layout.h"

struct program_size {
    uint32_t hardware_slots, software_slots, accounts;
    bool has_command_lines; /* which make the events much larger */
};

struct program {
    struct shared_settings settings;
    uint32_t cpu_count, account_count, thread_capacity;
    size_t account_words;
    /* Memory that is shared with the kernel. */
    volatile struct shared_control *control;
    volatile struct shared_cpu *cpus;
    uint8_t *accounts;
    int free_accounts_fd, threads_fd, counters_fd, events_fd;

    struct bpf_object *object;
    int flush_fd, bind_fd;
    int_vec link_fds;
};

/* Loads and attaches it. The kernel removes all of it when the agent's descriptors close. */
struct program *program_create(struct program_size size, struct error *error);
void program_destroy(struct program *program);

volatile struct shared_account *program_account(const struct program *program, uint32_t reference);

/* Ends the current stretch of a CPU, so that the accounts hold all that it has counted. */
void program_flush_cpu(const struct program *program, int cpu);
/* Sets the account of a key of `owners`. Returns false if the map is full. */
bool program_bind(const struct program *program, uint32_t key, uint32_t reference, bool split);
/* A kernel that preempts BPF programs skips one while an earlier run of it is unfinished on that CPU. */
uint64_t program_skipped_runs(const struct program *program);
