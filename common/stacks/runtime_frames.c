#include "stacks/runtime_frames.h"

#include <string.h>

#include "base/text.h"

/* clang-format off */
static const char *const files[] = {
    "libc.so", "libc-", "libpthread", "ld-linux", "ld-musl", "libstdc++", "libc++", "libgcc_s", "[vdso]",
};
/* The last three are the ways in which PostgreSQL sleeps. */
static const char *const prefixes[] = {
    "_", "pthread_", "sem_", "futex", "lll_", "mtx_", "cnd_", "epoll_", "std::", "<std::", "core::", "<core::",
    "parking_lot", "absl::", "runtime.", "sync.", "syscall", "internal/", "WaitEventSet", "WaitLatch",
    "PGSemaphore",
};
static const char *const names[] = {
    "accept", "accept4", "clock_gettime", "clock_nanosleep", "clone", "clone3", "connect", "fcntl", "fcntl64",
    "fdatasync", "flock", "free", "fsync", "malloc", "nanosleep", "poll", "ppoll", "pread", "pread64", "pselect",
    "pwrite", "pwrite64", "read", "readv", "recv", "recvfrom", "recvmsg", "select", "semop", "semtimedop", "send",
    "sendmsg", "sendto", "sleep", "start", "start_thread", "thread_start", "usleep", "write", "writev",
};
/* clang-format on */

static bool starts_with_any(const char *text, const char *const *starts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_after(text, starts[i]))
            return true;
    return false;
}

bool frame_is_of_runtime(const char *function, const char *file)
{
    const char *slash = file ? strrchr(file, '/') : NULL;
    return (file && starts_with_any(slash ? slash + 1 : file, files, ARRAY_COUNT(files))) ||
           starts_with_any(function, prefixes, ARRAY_COUNT(prefixes)) ||
           text_find(names, ARRAY_COUNT(names), function) >= 0;
}
