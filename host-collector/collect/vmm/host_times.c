#include "collect/vmm/host_times.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/pressure.h"
#include "base/scope.h"
#include "base/text.h"

struct schedstat {
    uint64_t run_ns, wait_ns, timeslices;
};

struct timed_thread {
    struct surveyed_thread is;
    int fd;                 /* its schedstat, or -1 */
    struct schedstat start; /* when measuring began; zeroes for a thread made later */
    struct schedstat last;
    uint64_t false_wait_ns; /* sleep that the kernel has counted as waiting */
    int stat_fd;            /* with nohz_full, a vCPU's stat file; or -1 */
    bool needs_start;       /* it was there when measuring began, and has not been read yet */
    bool is_unread;         /* the last read of its schedstat met a shortage */
};

struct host_times {
    const struct host_vmm *vmm;
    bool started;
    bool vcpus_known; /* all of them have been, at one time */
    bool is_unsupported;
    bool alive, vcpu_ended; /* at the last sample */
    /* vCPUs and workers, ended ones too; and, while the vCPUs are not known, the threads that could be. */
    VEC(struct timed_thread) threads;

    clockid_t clock; /* the whole process's CPU time, which has that of its ended threads too */
    uint64_t process_start_ns, process_ns;
    uint64_t unplaced_ns; /* of that, what vCPUs may have run between their last read and their end */
    uint64_t vmm_ns; /* of the other threads, at the sample before the last: it must not fall below that */
    uint64_t reported_vmm_ns;
    struct pressure_meter pressure;
};

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) < 0)
        return UNMEASURED;
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

struct host_times *host_times_create(const struct host_vmm *vmm, struct notices *notices)
{
    struct host_times *times = NEW(struct host_times);
    *times = (struct host_times){.vmm = vmm, .process_start_ns = UNMEASURED};
    /* A kernel that keeps no such times shows zeroes. This process has at least been given a CPU. */
    char own[96];
    bool is_readable = file_read_line(own, sizeof own, "/proc/self/schedstat");
    times->is_unsupported = is_readable ? text_equal(own, "0 0 0") : !errno_is_transient(errno);
    if (times->is_unsupported)
        notices_say_once(notices,
                         "vCPU times are not measured: this kernel keeps no schedstat (CONFIG_SCHED_INFO)");
    return times;
}

static void close_thread(struct timed_thread *thread)
{
    scope_close(&thread->fd);
    scope_close(&thread->stat_fd);
    thread->fd = thread->stat_fd = -1;
}

void host_times_destroy(struct host_times *times)
{
    if (!times)
        return;
    VEC_EACH(thread, &times->threads)
        close_thread(thread);
    VEC_FREE(&times->threads);
    free(times);
}

static void sample(struct timed_thread *thread)
{
    if (thread->fd < 0)
        return;
    char text[96], *next;
    /* On a tickless CPU, schedstat can be a second behind. Reading stat brings it up to date
     * (task_cputime_adjusted). */
    if (thread->stat_fd >= 0)
        (void)!pread(thread->stat_fd, text, sizeof text, 0);
    ssize_t size = pread(thread->fd, text, sizeof text - 1, 0);
    thread->is_unread = size < 0 && errno_is_transient(errno);
    if (size <= 0) {
        if (!thread->is_unread)
            close_thread(thread); /* it has ended, and keeps its last times */
        return;
    }
    text[size] = '\0';
    thread->last.run_ns = strtoull(text, &next, 10);
    thread->last.wait_ns = strtoull(next, &next, 10) - thread->false_wait_ns;
    thread->last.timeslices = strtoull(next, NULL, 10);
    if (thread->needs_start)
        thread->start = thread->last;
    thread->needs_start = false;
}

static struct timed_thread *find_thread(const struct host_times *times, pid_t tid)
{
    VEC_EACH(thread, &times->threads) {
        if (thread->is.tid == tid && (thread->fd >= 0 || thread->is.role == THREAD_OTHER))
            return thread;
    }
    return NULL;
}

/* Only the start of any other thread is kept, in case it turns out to be a vCPU's. */
static void follow_thread(struct host_times *times, const struct surveyed_thread *seen,
                          const struct host_survey *survey)
{
    struct timed_thread *thread = find_thread(times, seen->tid);
    if (!seen->schedstat || (seen->role == THREAD_OTHER && (thread || times->started)))
        return;
    if (!thread) {
        thread = VEC_ADD(&times->threads);
        *thread = (struct timed_thread){.is = *seen, .fd = -1, .stat_fd = -1, .needs_start = !times->started};
    }
    thread->is.role = seen->role;
    if (seen->vcpu != VCPU_UNNUMBERED)
        thread->is.vcpu = seen->vcpu;
    if (thread->stat_fd < 0)
        thread->stat_fd = host_survey_take(survey, seen->stat);
    if (thread->fd < 0) {
        thread->fd = host_survey_take(survey, seen->schedstat);
        sample(thread);
    }
    if (seen->role == THREAD_OTHER)
        close_thread(thread);
}

static bool has_unread_thread(const struct host_times *times)
{
    VEC_EACH(thread, &times->threads)
        if (thread->is_unread && thread->is.role != THREAD_OTHER)
            return true;
    return false;
}

void host_times_follow(struct host_times *times, const struct host_survey *survey)
{
    if (times->is_unsupported)
        return;
    VEC_EACH(thread, &survey->threads)
        follow_thread(times, thread, survey);
    times->vcpus_known |= survey->head.vcpus_complete;
    /* Last here and first in a read, so that what a vCPU runs in between is never taken for the VMM's. */
    if (!times->started && clock_getcpuclockid((pid_t)times->vmm->pid, &times->clock) == 0)
        times->process_ns = times->process_start_ns = read_clock(times->clock);
    if (!times->started)
        pressure_longest_wait(&times->pressure);
    times->started = true;
}

static int compare_vcpus(const void *left, const void *right)
{
    uint32_t a = ((const struct vcpu_times *)left)->vcpu, b = ((const struct vcpu_times *)right)->vcpu;
    return (a > b) - (a < b);
}

/* A vCPU that was unplugged and plugged in again has had two threads. */
static void add_to_vcpu(struct host_reading *reading, uint32_t vcpu, struct schedstat risen)
{
    VEC_EACH(row, &reading->by_vcpu) {
        if (row->vcpu == vcpu) {
            row->run_ns += risen.run_ns;
            row->wait_ns += risen.wait_ns;
            return;
        }
    }
    VEC_PUSH(&reading->by_vcpu, ((struct vcpu_times){vcpu, risen.run_ns, risen.wait_ns}));
}

/* Each thread that has no number yet runs one of the vCPUs that have no row yet. */
static void add_unknown_vcpus(struct host_reading *reading, size_t count)
{
    for (uint32_t vcpu = 0; count; vcpu++) {
        bool listed = false;
        VEC_EACH(row, &reading->by_vcpu)
            listed |= row->vcpu == vcpu;
        if (!listed) {
            VEC_PUSH(&reading->by_vcpu, ((struct vcpu_times){vcpu, UNMEASURED, UNMEASURED}));
            count--;
        }
    }
}

static uint64_t other_threads_ns(struct host_times *times, uint64_t vcpus_ns)
{
    uint64_t rest_ns = quantity_rise(times->process_start_ns + vcpus_ns, times->process_ns);
    if (times->vcpu_ended)
        times->unplaced_ns = quantity_rise(times->vmm_ns, rest_ns);
    return MAX(times->vmm_ns, quantity_rise(times->unplaced_ns, rest_ns));
}

static void forget_times(struct host_reading *reading)
{
    reading->vcpu_run_ns = reading->vcpu_wait_ns = reading->vmm_run_ns = reading->vcpu_timeslices =
        UNMEASURED;
    VEC_EACH(row, &reading->by_vcpu)
        row->run_ns = row->wait_ns = UNMEASURED;
}

/* The pressure file is read only when a wait is long enough to matter. */
static void drop_false_wait(struct host_times *times, struct timed_thread *thread, uint64_t before_ns)
{
    enum {
        LEAST_WAIT_MS = 5
    };
    uint64_t rise_ns = quantity_rise(before_ns, thread->last.wait_ns);
    if (rise_ns < LEAST_WAIT_MS * NS_PER_MS)
        return;
    uint64_t false_ns = quantity_rise(MIN(pressure_longest_wait(&times->pressure), rise_ns), rise_ns);
    thread->false_wait_ns += false_ns;
    thread->last.wait_ns -= false_ns;
}

void host_times_sample(struct host_times *times, bool alive)
{
    times->alive = alive;
    times->vcpu_ended = false;
    times->vmm_ns = times->reported_vmm_ns;
    uint64_t process_ns =
        alive && times->process_start_ns != UNMEASURED ? read_clock(times->clock) : UNMEASURED;
    if (process_ns != UNMEASURED)
        times->process_ns = process_ns;
    VEC_EACH(thread, &times->threads) {
        bool was_open = thread->fd >= 0, had_start = !thread->needs_start;
        uint64_t wait_ns = thread->last.wait_ns;
        sample(thread);
        if (had_start)
            drop_false_wait(times, thread, wait_ns);
        times->vcpu_ended |= thread->is.role == THREAD_VCPU && was_open && thread->fd < 0;
    }
}

void host_times_report(struct host_times *times, bool per_vcpu, struct host_reading *reading)
{
    reading->by_vcpu.count = 0;
    forget_times(reading);
    if (!times->vcpus_known || has_unread_thread(times))
        return;

    uint64_t workers_ns = 0;
    size_t unnumbered = 0;
    bool vcpu_left = false;
    reading->vcpu_run_ns = reading->vcpu_wait_ns = reading->vcpu_timeslices = 0;
    VEC_EACH(thread, &times->threads) {
        struct schedstat risen = {quantity_rise(thread->start.run_ns, thread->last.run_ns),
                                  quantity_rise(thread->start.wait_ns, thread->last.wait_ns),
                                  quantity_rise(thread->start.timeslices, thread->last.timeslices)};
        workers_ns += thread->is.role == THREAD_VHOST_WORKER ? risen.run_ns : 0;
        if (thread->is.role != THREAD_VCPU)
            continue;
        vcpu_left |= thread->fd >= 0;
        reading->vcpu_run_ns += risen.run_ns;
        reading->vcpu_wait_ns += risen.wait_ns;
        reading->vcpu_timeslices += risen.timeslices;
        if (per_vcpu && thread->is.vcpu != VCPU_UNNUMBERED)
            add_to_vcpu(reading, thread->is.vcpu, risen);
        else if (per_vcpu)
            unnumbered++;
    }
    add_unknown_vcpus(reading, unnumbered);
    VEC_SORT(&reading->by_vcpu, compare_vcpus);

    if (times->process_start_ns != UNMEASURED) {
        times->reported_vmm_ns = other_threads_ns(times, reading->vcpu_run_ns);
        reading->vmm_run_ns = times->reported_vmm_ns + workers_ns;
    }
    /* A thread takes its times with it, so what an ended VM did since the last read is not known. */
    if (!vcpu_left && (times->vcpu_ended || !times->alive))
        forget_times(reading);
}
