#include "waits/listing.h"

#include <linux/futex.h>
#include <sys/syscall.h>

enum {
    /* A mutex that has waiters has this value in glibc, in Rust and in Go's runtime. */
    CONTENDED = 2,
    READERS_BLOCKED = 3, /* glibc's reader-writer lock */
    MUSL_BUSY = 16,
    FUTEX_LOCK_PI_2 = 13,
};

static void classify_futex(struct listed_thread *thread, const uint64_t *arguments)
{
    int operation = (int)arguments[1] & FUTEX_CMD_MASK;
    uint32_t value = (uint32_t)arguments[2];
    thread->futex = arguments[0];
    thread->has_timeout = arguments[3] != 0;
    thread->may_be_condition =
        operation == FUTEX_WAIT_BITSET && (value == CONTENDED || value == READERS_BLOCKED);
    bool is_mutex = operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI_2 ||
                    (operation == FUTEX_WAIT && (value == CONTENDED || value == (FUTEX_WAITERS | MUSL_BUSY)));
    thread->activity = is_mutex || (thread->may_be_condition && !thread->has_timeout) ? ACTIVITY_MUTEX
                       : thread->has_timeout                                          ? ACTIVITY_TIMED_WAIT
                                                                                      : ACTIVITY_PARKED;
}

static enum activity activity_in(const struct system_call *call)
{
    switch (call->number) {
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_sync_file_range:
    case SYS_msync:
        return ACTIVITY_DISK;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
        return ACTIVITY_TIMER;
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
        return call->arguments[1] ? ACTIVITY_IDLE : ACTIVITY_TIMER;
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
        return (int)call->arguments[0] ? ACTIVITY_IDLE : ACTIVITY_TIMER;
    case SYS_restart_syscall:
        return ACTIVITY_TIMED_WAIT;
    case SYS_semtimedop:
        return call->arguments[3] ? ACTIVITY_TIMED_WAIT : ACTIVITY_PARKED;
    case SYS_semop:
    case SYS_flock:
    case SYS_fcntl:
        return ACTIVITY_PARKED;
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
        return ACTIVITY_EPOLL;
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_connect:
        return ACTIVITY_READING;
    default:
        return ACTIVITY_IDLE;
    }
}

struct listed_thread listed_thread_of(const struct wait_thread *seen, const struct system_call *call)
{
    struct listed_thread thread = {seen, .activity = activity_in(call)};
    if (seen->state <= WAIT_THREAD_QUEUED)
        thread.activity = ACTIVITY_RUNNING;
    else if (seen->state == WAIT_THREAD_IN_IO)
        thread.activity = ACTIVITY_DISK;
    else if (seen->state == WAIT_THREAD_BLOCKED && thread.activity != ACTIVITY_DISK)
        thread.activity = ACTIVITY_BLOCKED;
    else if (call->number == SYS_futex)
        classify_futex(&thread, call->arguments);
    else if (thread.activity == ACTIVITY_EPOLL)
        thread.has_timeout =
            call->number == SYS_epoll_pwait2 ? call->arguments[3] != 0 : (int)call->arguments[3] >= 0;
    return thread;
}
