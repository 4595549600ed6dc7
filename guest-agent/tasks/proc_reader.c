#include "tasks/proc_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/loop.h"

enum {
    /* One thread does the work. Another is started only when all of them are stuck. */
    THREADS_MAX = 32,
    THREAD_STACK_SIZE = 128 << 10,
    TICK_MS = 20,
    PATIENCE_MS = 500,
    /* The loop is woken for this much, and no more is read until it has taken it. */
    UNDELIVERED_SIZE_MAX = 64 << 10,
};

struct request {
    TAILQ_ENTRY(request) link;
    struct proc_reader *reader; /* NULL once that is destroyed */
    const char *file;
    size_t size_max;
    pid_t pid; /* 0 for a barrier */
    uint64_t tag, started_ns;
    byte_vec text;
};

TAILQ_HEAD(request_list, request);

struct proc_reader {
    struct proc_reader_options options;
    uv_async_t *wake_up;
    uv_timer_t *timer;
    uint32_t requests;
    bool has_delivered; /* since the last tick */

    /* Guarded by the pool's lock. */
    struct request_list finished;
    size_t undelivered_size;
};

/* All readers share the threads, so that a process that never answers holds only one of them. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct request_list waiting, active;
    unsigned threads, idle_threads;
} pool = {PTHREAD_MUTEX_INITIALIZER,
          PTHREAD_COND_INITIALIZER,
          TAILQ_HEAD_INITIALIZER(pool.waiting),
          TAILQ_HEAD_INITIALIZER(pool.active),
          0,
          0};

static void read_file(struct request *request, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && file_read_fd(fd, request->size_max, &request->text) < 0 && errno != EFBIG)
        request->text.count = 0;
    request->text.count = MIN(request->text.count, request->size_max);
}

static void read_process(struct request *request)
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/%s", request->pid, request->file);
    read_file(request, path);

    /* After the main thread has exited, only the other threads lead to the address space. */
    int_vec tids = {0};
    if (!request->text.count && file_list_numbers(&tids, "/proc/%d/task", request->pid) == 0 &&
        tids.count > 1) {
        TEXT_FORMAT(path, "/proc/%d/task/%d/%s", request->pid, tids.items[1], request->file);
        read_file(request, path);
    }
    VEC_FREE(&tids);
    VEC_RESERVE(&request->text, request->text.count + 1);
    request->text.items[request->text.count] = '\0';
}

static void free_request(struct request *request)
{
    VEC_FREE(&request->text);
    free(request);
}

static bool must_wait(const struct request *request)
{
    const struct request *other;
    TAILQ_FOREACH(other, &pool.active, link) {
        bool is_earlier = other->reader == request->reader && other->tag < request->tag;
        if (request->pid ? other->pid == request->pid
                         : is_earlier && clock_monotonic_ns() < other->started_ns + PATIENCE_MS * NS_PER_MS)
            return true;
    }
    return request->reader->undelivered_size >= UNDELIVERED_SIZE_MAX;
}

static struct request *next_request(void)
{
    struct request *request;
    TAILQ_FOREACH(request, &pool.waiting, link)
        if (!must_wait(request))
            return request;
    return NULL;
}

static void finish(struct request *request)
{
    struct proc_reader *reader = request->reader;
    TAILQ_REMOVE(&pool.active, request, link);
    if (!reader) {
        free_request(request);
        return;
    }
    TAILQ_INSERT_TAIL(&reader->finished, request, link);
    reader->undelivered_size += sizeof *request + request->text.capacity;
    const struct request *next = next_request();
    if (!next || next->reader != reader)
        uv_async_send(reader->wake_up);
}

static void *work(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    for (struct request *request; (request = next_request()) || pool.idle_threads == 0;) {
        if (!request) {
            pool.idle_threads++;
            pthread_cond_wait(&pool.has_work, &pool.lock);
            pool.idle_threads--;
            continue;
        }
        TAILQ_REMOVE(&pool.waiting, request, link);
        TAILQ_INSERT_TAIL(&pool.active, request, link);
        request->started_ns = clock_monotonic_ns();
        pthread_mutex_unlock(&pool.lock);
        read_process(request);
        pthread_mutex_lock(&pool.lock);
        finish(request);
    }
    pool.threads--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* With the lock held. If no thread can be started, the next tick tries again. */
static void find_a_thread(bool others_are_stuck)
{
    if (pool.idle_threads > 0) {
        pthread_cond_signal(&pool.has_work);
    } else if (pool.threads == 0 || (others_are_stuck && pool.threads < THREADS_MAX && next_request())) {
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
        pool.threads += pthread_create(&thread, &attributes, work, NULL) == 0;
        pthread_attr_destroy(&attributes);
    }
}

/* Returns whether any request is still waiting for a thread. */
static bool deliver(struct proc_reader *reader, bool may_be_stuck)
{
    struct request_list finished = TAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&pool.lock);
    TAILQ_CONCAT(&finished, &reader->finished, link);
    reader->undelivered_size = 0;
    bool has_waiting = !TAILQ_EMPTY(&pool.waiting);
    if (has_waiting)
        find_a_thread(may_be_stuck && TAILQ_EMPTY(&finished));
    pthread_mutex_unlock(&pool.lock);

    for (struct request *request = TAILQ_FIRST(&finished), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        reader->has_delivered = true;
        reader->options.done(reader->options.context, request->tag, (char *)request->text.items,
                             request->text.count);
        free_request(request);
    }
    return has_waiting;
}

static void on_results(uv_async_t *wake_up)
{
    deliver(wake_up->data, false);
}

static void on_tick(uv_timer_t *timer)
{
    struct proc_reader *reader = timer->data;
    if (deliver(reader, !reader->has_delivered))
        loop_timer_start_within(timer, on_tick, TICK_MS);
    reader->has_delivered = false;
}

struct proc_reader *proc_reader_create(uv_loop_t *loop, const struct proc_reader_options *options)
{
    struct proc_reader *reader = NEW(struct proc_reader);
    reader->options = *options;
    reader->wake_up = NEW(uv_async_t);
    uv_async_init(loop, reader->wake_up, on_results);
    reader->wake_up->data = reader;
    reader->timer = loop_timer_create(loop, reader);
    TAILQ_INIT(&reader->finished);
    return reader;
}

static void drop_requests(struct request_list *list, const struct proc_reader *reader)
{
    for (struct request *request = TAILQ_FIRST(list), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->reader == reader) {
            TAILQ_REMOVE(list, request, link);
            free_request(request);
        }
    }
}

void proc_reader_destroy(struct proc_reader *reader)
{
    if (!reader)
        return;
    struct request *request;
    pthread_mutex_lock(&pool.lock);
    drop_requests(&pool.waiting, reader);
    drop_requests(&reader->finished, reader);
    TAILQ_FOREACH(request, &pool.active, link)
        if (request->reader == reader)
            request->reader = NULL;
    pthread_mutex_unlock(&pool.lock);
    loop_handle_destroy(reader->wake_up);
    loop_handle_destroy(reader->timer);
    free(reader);
}

uint64_t proc_reader_request(struct proc_reader *reader, pid_t pid, uint32_t label)
{
    reader->requests = reader->requests % UINT32_MAX + 1;
    uint64_t tag = (uint64_t)reader->requests << 32 | label;
    struct request *request = NEW(struct request);
    *request = (struct request){.reader = reader,
                                .file = reader->options.file,
                                .size_max = reader->options.size_max,
                                .pid = pid,
                                .tag = tag};
    pthread_mutex_lock(&pool.lock);
    TAILQ_INSERT_TAIL(&pool.waiting, request, link);
    find_a_thread(false);
    pthread_mutex_unlock(&pool.lock);

    loop_timer_start_within(reader->timer, on_tick, TICK_MS);
    return tag;
}

uint64_t proc_reader_request_barrier(struct proc_reader *reader)
{
    return proc_reader_request(reader, 0, 0);
}
