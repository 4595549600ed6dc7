/* Loading and attaching the embedded BPF program. It runs in the broker. */
#pragma once

#include "base/error.h"
#include "model/exits.h"
#include "privsep/bpf_layout.h"

/* Its descriptors and its memory last as long as the process. */
struct exits_program {
    struct ebpf *object;
    int exit_fd; /* closing it detaches the program that counts */
    int watched_fd, vms_fd, threads_fd, free_rows_fd, banks_fd;
    size_t row_size;
};

/* Fails where BPF is not allowed, and in a build without it. */
int exits_program_load(struct exits_program *program, enum exits_mode mode,
                       const struct layout_settings *settings, struct error *error);

/* Each returns -1 with errno set. */

/* Makes a bank, offers its rows to the program, and returns its descriptor. */
int exits_program_add_bank(const struct exits_program *program, uint32_t bank);
int exits_program_watch(const struct exits_program *program, uint32_t pid, uint32_t index);
void exits_program_unwatch(const struct exits_program *program, uint32_t pid);
/* Takes a thread's row from it. The row can be offered again once it is zeroed. */
void exits_program_forget_thread(const struct exits_program *program, uint32_t pid, uint32_t tid);
int exits_program_offer_row(const struct exits_program *program, uint32_t row);
