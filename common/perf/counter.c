#include "perf/counter.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd, unsigned long flags)
{
    struct perf_event_attr sized = *attr;
    sized.size = sizeof sized;
    int fd = (int)syscall(SYS_perf_event_open, &sized, pid, cpu, group_fd, flags | PERF_FLAG_FD_CLOEXEC);
    if (fd >= 0 || errno != EINVAL)
        return fd;
    /* The flag is unknown before Linux 3.14, and `check` must work there too. */
    fd = (int)syscall(SYS_perf_event_open, &sized, pid, cpu, group_fd, flags);
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

enum event_status perf_status_of_errno(int code)
{
    switch (code) {
    case EACCES:
    case EPERM:
        return EVENT_DENIED;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
    case EBUSY:
    case ESRCH:
    case EINTR:
        return EVENT_NOT_COUNTED;
    default:
        return EVENT_NOT_SUPPORTED;
    }
}

const char *perf_explain_errno(int code)
{
    switch (code) {
    case EACCES:
    case EPERM:
        return "permission denied";
    case ENXIO:
        return "it needs an extra register, such as Intel's offcore response, that a vPMU does not have; for "
               "the "
               "last-level cache, count cache-references and cache-misses";
    case ENOENT:
    case ENODEV:
    case EOPNOTSUPP:
        return "no PMU here counts it";
    case EINVAL:
    case E2BIG:
        return "the kernel rejects its configuration";
    case ENOSYS:
        return "the kernel has no perf_event_open, or a sandbox hides it";
    case EMFILE:
    case ENFILE:
        return "out of file descriptors";
    case ENOSPC:
    case EBUSY:
        return "its counter is in use";
    case ESRCH:
        return "the process has ended";
    default:
        return strerror(code);
    }
}

static int read_words(int fd, uint64_t *words, size_t count)
{
    ssize_t size = read(fd, words, count * sizeof *words);
    if (size == (ssize_t)(count * sizeof *words))
        return 0;
    /* Reading an event in the error state returns end of file. */
    if (size >= 0)
        errno = ENODATA;
    return -1;
}

int perf_read(int fd, struct perf_value *value)
{
    uint64_t words[3];
    if (read_words(fd, words, ARRAY_COUNT(words)) < 0)
        return -1;
    *value = (struct perf_value){words[0], words[1], words[2]};
    return 0;
}

int perf_read_group(int leader_fd, struct perf_value *values, size_t count)
{
    uint64_t words[3 + PERF_GROUP_MAX];
    if (count > PERF_GROUP_MAX) {
        errno = E2BIG;
        return -1;
    }
    if (read_words(leader_fd, words, 3 + count) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        values[i] = (struct perf_value){words[3 + i], words[1], words[2]};
    return 0;
}

static uint64_t advance(uint64_t *last, uint64_t now)
{
    uint64_t rise = now > *last ? now - *last : 0;
    *last += rise;
    return MIN(rise, QUANTITY_MAX);
}

void perf_fold(struct reading *total, struct perf_value *last, struct perf_value now)
{
    uint64_t raw = advance(&last->raw, now.raw);
    uint64_t enabled = advance(&last->enabled_ns, now.enabled_ns);
    uint64_t running = advance(&last->running_ns, now.running_ns);
    running = MIN(running, enabled);

    uint64_t scaled = raw;
    if (running == 0) {
        total->unscheduled_ns = quantity_add(total->unscheduled_ns, enabled);
    } else if (running < enabled) {
        unsigned __int128 estimate = ((unsigned __int128)raw * enabled + running / 2) / running;
        scaled = estimate > QUANTITY_MAX ? QUANTITY_MAX : (uint64_t)estimate;
    }
    total->raw = quantity_add(total->raw, raw);
    total->enabled_ns = quantity_add(total->enabled_ns, enabled);
    total->running_ns = quantity_add(total->running_ns, running);
    total->scaled = quantity_add(total->scaled, scaled);
}

struct perf_value perf_value_join(struct perf_value one, struct perf_value other)
{
    return (struct perf_value){one.raw + other.raw, MAX(one.enabled_ns, other.enabled_ns),
                               one.running_ns + other.running_ns};
}
