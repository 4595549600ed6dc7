/*
 * Opening the files that hold a process's names, without reading them. Their paths are the guest's users' to
 * change, so only regular files are opened, never a FIFO or a device. Each returns a descriptor, or -1.
 */
#pragma once

#include "profile/batch.h"
#include "symbols/elf_file.h"

/* The root directory of the process; if it has ended, its parent's, or the agent's own. */
int opener_root(const struct sighting *where);

/* The very file that is mapped: one that has taken its path since is not opened. */
int opener_mapped_file(const struct sighting *where, int root);
/*
 * The same, for a process that has ended and taken its root with it: looks in the root of every other
 * process, which takes a while, and gives the one that has the file.
 */
int opener_search_roots(const struct code_file *file, int *root);
/* From /usr/lib/debug, in the process's root or the agent's. */
int opener_debug_file(const struct build_id *id, int root);
/* A copy of the agent's own, which is that of every 64-bit process. */
int opener_vdso(void);

/* What it takes to find a process's perf-PID.map, also after the process has ended. */
struct jit_owner {
    pid_t pid; /* in its own pid namespace */
    uid_t uid;
};

struct jit_owner opener_jit_owner(pid_t pid);
/* Fails with ENOENT if there is none; with another code for a link, a special file or another user's file. */
int opener_jit_map(struct jit_owner owner, int root, struct error *error);
