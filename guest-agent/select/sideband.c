#include "select/sideband.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/scope.h"
#include "io/loop.h"
#include "perf/counter.h"
#include "perf/record.h"
#include "perf/ring.h"

enum {
    RING_SIZE = 128 << 10,      /* about 3,000 notices */
    RINGS_TOTAL_SIZE = 4 << 20, /* but a machine with many CPUs gets smaller rings */
    RING_SIZE_LEAST = 32 << 10,
    NOTICE_RECORD_SIZE_MAX = 64,
    /* Past this many wake-ups in a window, notices are taken in batches, until some in a row are empty. */
    WINDOW_MS = 100,
    WINDOW_WAKES = 16,
    BATCH_MS = 15,
    EMPTY_BATCHES = 3,
};

static const struct perf_event_attr notice_attr = {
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

struct source {
    int cpu, fd;
    struct perf_ring ring;
};

struct sideband {
    VEC(struct source) sources;
    VEC(struct notice) notices; /* out of the rings, and not handed over yet */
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
        /* Also after starting: a ring tells its readiness once, and registering it may use that up. */
        loop_timer_start_within(timer, on_timer, BATCH_MS);
    }
    sideband->wake(sideband->context);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct sideband *sideband = poll->data;
    /* An event whose tasks have all gone is ready for ever. */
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

static void note_loss(struct sideband *sideband)
{
    VEC_PUSH(&sideband->notices, ((struct notice){.kind = NOTICE_LOST, .time_ns = clock_monotonic_ns()}));
}

static void keep_record(void *context, const void *bytes, size_t size)
{
    struct sideband *sideband = context;
    struct perf_record record;
    if (!perf_record_parse(&notice_attr, bytes, size, &record))
        return;
    struct notice notice = {.time_ns = record.time_ns,
                            .pid = (pid_t)record.pid,
                            .tid = (pid_t)record.tid,
                            .maker_pid = (pid_t)record.other_pid,
                            .maker_tid = (pid_t)record.other_tid};
    if (record.type == PERF_RECORD_COMM) {
        notice.kind = record.misc & PERF_RECORD_MISC_COMM_EXEC ? NOTICE_EXEC : NOTICE_RENAME;
        memcpy(notice.comm, record.name, strnlen(record.name, sizeof notice.comm - 1));
    } else if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT) {
        notice.kind = record.type == PERF_RECORD_FORK ? NOTICE_FORK : NOTICE_EXIT;
    } else {
        return;
    }
    /* A task outside this pid namespace has no pid. */
    if (notice.pid > 0)
        VEC_PUSH(&sideband->notices, notice);
}

static void drain(struct sideband *sideband, struct source *source)
{
    /* The kernel's own record of a loss comes only with the next one that fits, which may be much later. */
    if (perf_ring_pending(&source->ring) + 2 * NOTICE_RECORD_SIZE_MAX > source->ring.size)
        note_loss(sideband);
    if (perf_ring_drain(&source->ring, keep_record, sideband) > 0)
        sideband->empty_batches = 0;
}

static int open_source(struct sideband *sideband, int cpu)
{
    struct perf_event_attr attr = notice_attr;
    attr.inherit = sideband->task >= 0;
    AUTO_CLOSE int fd = perf_open(&attr, sideband->task, cpu, -1, 0);
    struct epoll_event interest = {.events = EPOLLIN, .data.fd = fd};
    struct source source = {.cpu = cpu};
    if (fd < 0 || perf_ring_init(&source.ring, fd, sideband->ring_size, NULL) < 0)
        return -1;
    if (epoll_ctl(sideband->epoll_fd, EPOLL_CTL_ADD, fd, &interest) < 0) {
        perf_ring_deinit(&source.ring);
        return -1;
    }
    source.fd = scope_take_fd(&fd);
    VEC_PUSH(&sideband->sources, source);
    return 0;
}

static void close_source(struct source *source)
{
    perf_ring_deinit(&source->ring);
    close(source->fd);
}

struct sideband *sideband_create(uv_loop_t *loop, const int_vec *cpus, pid_t task,
                                 void (*wake)(void *context), void *context)
{
    struct sideband *sideband = NEW(struct sideband);
    sideband->task = task;
    sideband->wake = wake;
    sideband->context = context;
    sideband->ring_size = MAX(RING_SIZE_LEAST, MIN(RING_SIZE, RINGS_TOTAL_SIZE / MAX(cpus->count, 1)));
    sideband->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    bool works = sideband->epoll_fd >= 0 && cpus->count > 0;
    VEC_EACH(cpu, cpus)
        works = works && open_source(sideband, *cpu) == 0;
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
    VEC_EACH(source, &sideband->sources)
        close_source(source);
    if (sideband->epoll_fd >= 0)
        close(sideband->epoll_fd);
    VEC_FREE(&sideband->sources);
    VEC_FREE(&sideband->notices);
    free(sideband);
}

void sideband_reopen(struct sideband *sideband, int cpu)
{
    for (size_t i = 0; i < sideband->sources.count; i++) {
        if (sideband->sources.items[i].cpu == cpu) {
            drain(sideband, &sideband->sources.items[i]);
            close_source(&sideband->sources.items[i]);
            VEC_REMOVE(&sideband->sources, i);
            break;
        }
    }
    open_source(sideband, cpu);
}

static int compare_times(const void *left, const void *right)
{
    const struct notice *one = left, *other = right;
    return (one->time_ns > other->time_ns) - (one->time_ns < other->time_ns);
}

void sideband_take(struct sideband *sideband, void (*handle)(void *context, const struct notice *notice))
{
    /* A later notice may follow from one that reached another ring after that ring was drained. It waits. */
    uint64_t horizon = clock_monotonic_ns();
    size_t held = sideband->notices.count;
    for (size_t i = 0; i < held; i++)
        horizon = MAX(horizon, sideband->notices.items[i].time_ns);
    VEC_EACH(source, &sideband->sources)
        drain(sideband, source);
    VEC_SORT(&sideband->notices, compare_times);

    size_t kept = 0;
    VEC_EACH(notice, &sideband->notices) {
        if (notice->time_ns <= horizon)
            handle(sideband->context, notice);
        else
            sideband->notices.items[kept++] = *notice;
    }
    sideband->notices.count = kept;
    if (kept > 0)
        loop_timer_start_within(sideband->timer, on_timer, 1);
}
