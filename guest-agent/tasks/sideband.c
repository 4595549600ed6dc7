#include "tasks/sideband.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/scope.h"
#include "io/loop.h"
#include "perf/counter.h"
#include "perf/record.h"
#include "perf/ring.h"

enum {
    RING_SIZE = 128 << 10,      /* about 3,000 records */
    RINGS_TOTAL_SIZE = 4 << 20, /* but a machine with many CPUs gets smaller rings */
    RING_SIZE_MIN = 32 << 10,
    RECORD_SIZE_MAX = 64,
    /*
     * After WINDOW_WAKES wake-ups in one window, switch to reading in timed batches, until EMPTY_BATCHES
     * consecutive batches are empty.
     */
    WINDOW_MS = 100,
    WINDOW_WAKES = 16,
    BATCH_MS = 15,
    EMPTY_BATCHES = 3,
};

static const struct perf_event_attr task_event_attr = {
    .type = PERF_TYPE_SOFTWARE,
    .config = PERF_COUNT_SW_DUMMY,
    .sample_type = PERF_SAMPLE_TIME,
    .sample_id_all = 1,
    .task = 1,
    .comm = 1,
    .comm_exec = 1,
    .exclude_kernel = 1,
    .watermark = 1,
    .wakeup_watermark = 1,
    .use_clockid = 1,
    .clockid = CLOCK_MONOTONIC,
};

struct sideband_ring {
    int cpu, fd;
    struct perf_ring ring;
};

struct sideband {
    VEC(struct sideband_ring) rings;
    VEC(struct task_event) events; /* read from the rings but not yet handled */
    pid_t task;
    size_t ring_size;
    int epoll_fd;
    uv_poll_t *poll;
    uv_timer_t *timer;
    uint64_t window_ms;
    unsigned wakes, empty_batches;
    void (*wake)(void *context);
    void *context;
};

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_timer(uv_timer_t *timer)
{
    struct sideband *sideband = timer->data;
    if (!uv_is_active((uv_handle_t *)sideband->poll)) {
        if (sideband->wakes == 0 || ++sideband->empty_batches > EMPTY_BATCHES) {
            sideband->wakes = 0;
            uv_poll_start(sideband->poll, UV_READABLE, on_readable);
        }
        /*
         * Do this even after restarting the poll: a ring signals readiness only once, and registering it may
         * consume that signal.
         */
        loop_timer_start_within(timer, on_timer, BATCH_MS);
    }
    sideband->wake(sideband->context);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct sideband *sideband = poll->data;
    /* A perf event whose tasks have all exited polls as ready forever. */
    struct epoll_event ready;
    if (sideband->task >= 0 && epoll_wait(sideband->epoll_fd, &ready, 1, 0) == 1 && ready.events & EPOLLHUP)
        epoll_ctl(sideband->epoll_fd, EPOLL_CTL_DEL, ready.data.fd, NULL);
    if (uv_now(poll->loop) - sideband->window_ms >= WINDOW_MS) {
        sideband->window_ms = uv_now(poll->loop);
        sideband->wakes = 0;
    }
    if (++sideband->wakes > WINDOW_WAKES) {
        uv_poll_stop(poll);
        loop_timer_start_within(sideband->timer, on_timer, BATCH_MS);
    }
    sideband->wake(sideband->context);
}

static void add_lost_event(struct sideband *sideband)
{
    VEC_PUSH(&sideband->events,
             ((struct task_event){.kind = TASK_EVENT_LOST, .time_ns = clock_monotonic_ns()}));
}

static void keep_record(void *context, const void *bytes, size_t size)
{
    struct sideband *sideband = context;
    struct perf_record record;
    if (!perf_record_parse(&task_event_attr, bytes, size, &record))
        return;
    struct task_event event = {.time_ns = record.time_ns,
                               .pid = (pid_t)record.pid,
                               .tid = (pid_t)record.tid,
                               .parent_pid = (pid_t)record.other_pid,
                               .parent_tid = (pid_t)record.other_tid};
    if (record.type == PERF_RECORD_COMM) {
        event.kind = record.misc & PERF_RECORD_MISC_COMM_EXEC ? TASK_EVENT_EXEC : TASK_EVENT_COMM;
        memcpy(event.comm, record.name, strnlen(record.name, sizeof event.comm - 1));
    } else if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT) {
        event.kind = record.type == PERF_RECORD_FORK ? TASK_EVENT_FORK : TASK_EVENT_EXIT;
    } else {
        return;
    }
    /* A task outside this pid namespace has no pid. */
    if (event.pid > 0)
        VEC_PUSH(&sideband->events, event);
}

static void drain(struct sideband *sideband, struct sideband_ring *cpu_ring)
{
    /* The kernel writes PERF_RECORD_LOST only with the next record that fits, which may be much later. */
    if (perf_ring_pending(&cpu_ring->ring) + 2 * RECORD_SIZE_MAX > cpu_ring->ring.size)
        add_lost_event(sideband);
    if (perf_ring_drain(&cpu_ring->ring, keep_record, sideband) > 0)
        sideband->empty_batches = 0;
}

static int open_ring(struct sideband *sideband, int cpu)
{
    struct perf_event_attr attr = task_event_attr;
    attr.inherit = sideband->task >= 0;
    AUTO_CLOSE int fd = perf_open(&attr, sideband->task, cpu, -1, 0);
    struct epoll_event interest = {.events = EPOLLIN, .data.fd = fd};
    struct sideband_ring cpu_ring = {.cpu = cpu};
    if (fd < 0 || perf_ring_init(&cpu_ring.ring, fd, sideband->ring_size, NULL) < 0)
        return -1;
    if (epoll_ctl(sideband->epoll_fd, EPOLL_CTL_ADD, fd, &interest) < 0) {
        perf_ring_deinit(&cpu_ring.ring);
        return -1;
    }
    cpu_ring.fd = scope_take_fd(&fd);
    VEC_PUSH(&sideband->rings, cpu_ring);
    return 0;
}

static void close_ring(struct sideband_ring *cpu_ring)
{
    perf_ring_deinit(&cpu_ring->ring);
    close(cpu_ring->fd);
}

struct sideband *sideband_create(uv_loop_t *loop, const int_vec *cpus, pid_t task,
                                 void (*wake)(void *context), void *context)
{
    struct sideband *sideband = NEW(struct sideband);
    sideband->task = task;
    sideband->wake = wake;
    sideband->context = context;
    sideband->ring_size = MAX(RING_SIZE_MIN, MIN(RING_SIZE, RINGS_TOTAL_SIZE / MAX(cpus->count, 1)));
    sideband->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    bool works = sideband->epoll_fd >= 0 && cpus->count > 0;
    VEC_EACH(cpu, cpus)
        works = works && open_ring(sideband, *cpu) == 0;
    if (works)
        sideband->poll = loop_poll_create(loop, sideband->epoll_fd, UV_READABLE, on_readable, sideband);
    if (!sideband->poll) {
        sideband_destroy(sideband);
        return NULL;
    }
    sideband->timer = loop_timer_create(loop, sideband);
    uv_poll_stop(sideband->poll);
    loop_timer_start_within(sideband->timer, on_timer, 0);
    return sideband;
}

void sideband_destroy(struct sideband *sideband)
{
    if (!sideband)
        return;
    loop_handle_destroy(sideband->poll);
    loop_handle_destroy(sideband->timer);
    VEC_EACH(cpu_ring, &sideband->rings)
        close_ring(cpu_ring);
    if (sideband->epoll_fd >= 0)
        close(sideband->epoll_fd);
    VEC_FREE(&sideband->rings);
    VEC_FREE(&sideband->events);
    free(sideband);
}

void sideband_reopen(struct sideband *sideband, int cpu)
{
    for (size_t i = 0; i < sideband->rings.count; i++) {
        if (sideband->rings.items[i].cpu == cpu) {
            drain(sideband, &sideband->rings.items[i]);
            close_ring(&sideband->rings.items[i]);
            VEC_REMOVE(&sideband->rings, i);
            break;
        }
    }
    open_ring(sideband, cpu);
}

static int compare_times(const void *left, const void *right)
{
    const struct task_event *one = left, *other = right;
    return (one->time_ns > other->time_ns) - (one->time_ns < other->time_ns);
}

void sideband_read(struct sideband *sideband, void (*handle)(void *context, const struct task_event *event))
{
    /*
     * Events newer than this are held back until the next call: they may depend on an event that reached
     * another ring after we drained that ring.
     */
    uint64_t horizon = clock_monotonic_ns();
    size_t held = sideband->events.count;
    for (size_t i = 0; i < held; i++)
        horizon = MAX(horizon, sideband->events.items[i].time_ns);
    VEC_EACH(cpu_ring, &sideband->rings)
        drain(sideband, cpu_ring);
    VEC_SORT(&sideband->events, compare_times);

    size_t kept = 0;
    VEC_EACH(event, &sideband->events) {
        if (event->time_ns <= horizon)
            handle(sideband->context, event);
        else
            sideband->events.items[kept++] = *event;
    }
    sideband->events.count = kept;
    if (kept > 0)
        loop_timer_start_within(sideband->timer, on_timer, 1);
}
