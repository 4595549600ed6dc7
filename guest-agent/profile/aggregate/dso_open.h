/*
 * Opens the files that hold a process's symbols, without reading them. The guest's users control these paths,
 * so only regular files are opened, never a FIFO or a device. Each dso_open function returns a descriptor, or
 * -1.
 */
#pragma once

#include "profile/aggregate/batch.h"

/*
 * A process that has the file mapped. Through it the file can be opened even if it was deleted or is in a
 * container.
 */
struct file_location {
    const struct code_file *file;
    pid_t pid, parent;
    uint64_t start, end;
};

/* Opens the process's root directory. If it has exited, falls back to its parent's, then the agent's. */
int dso_open_root(const struct file_location *location);

/* Opens exactly the file that is mapped, never another that has since replaced it at that path. */
int dso_open_mapped_file(const struct file_location *location, int root);
/*
 * The same, for an exited process whose root directory is no longer reachable. Searches the root of every
 * other process, which is slow, and stores the one that has the file in `root`.
 */
int dso_open_in_any_root(const struct code_file *file, int *root);

enum {
    DEBUG_FILE_PLACES = 5
};

/*
 * Tries one of the places where gdb looks for the debug file of `path`, in the process's root and the
 * agent's: first by the build id, and then by the name in .gnu_debuglink, which may be empty.
 */
int dso_open_debug_file(unsigned place, const char *path, const struct build_id *id, const char *link,
                        int root);

/* Returns a copy of the agent's own vDSO, which is the same in every 64-bit process. */
int dso_open_vdso(void);

/* What is needed to find a process's perf-PID.map, even after the process has exited. */
struct jit_owner {
    pid_t forked_from; /* its parent, as it sees that pid, if it still runs the parent's code; or 0 */
    pid_t pid;         /* in its own pid namespace */
    uid_t uid;
};

struct jit_owner jit_owner_of(pid_t pid);
/*
 * Fails with ENOENT if there is no map file, and with another code if it is a link, a special file or another
 * user's file.
 */
int dso_open_jit_map(struct jit_owner owner, int root, struct error *error);
