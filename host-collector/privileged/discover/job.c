#include "privileged/discover/job.h"

#include <pthread.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/scope.h"

#define LEAST_PATIENCE_NS (100 * NS_PER_MS)

enum {
    STACK_SIZE = 256 << 10,
};

struct job {
    job_fn *run;
    struct job_work work;
    pthread_mutex_t lock; /* over what follows */
    pthread_cond_t ended;
    bool is_done, is_released;
};

/* Sets one of the two flags. The thread or the caller, whichever comes second, frees the job. */
static void leave(struct job *job, bool *flag)
{
    pthread_mutex_lock(&job->lock);
    *flag = true;
    bool is_last = job->is_done && job->is_released;
    pthread_cond_signal(&job->ended);
    pthread_mutex_unlock(&job->lock);
    if (!is_last)
        return;
    scope_close(&job->work.fd);
    free(job);
}

static void *work(void *argument)
{
    struct job *job = argument;
    job->work.result = job->run(&job->work, &job->work.error);
    leave(job, &job->is_done);
    return NULL;
}

struct job *job_start(job_fn *run, pid_t pid, const struct parsed *parsed)
{
    struct job *job = NEW(struct job);
    *job = (struct job){
        run, {.pid = pid, .fd = -1}, PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    if (parsed)
        job->work.parsed = *parsed;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, work, job) != 0) {
        job->work.result = error_errno(&job->work.error, EAGAIN, "cannot start a thread");
        job->is_done = true;
    }
    pthread_attr_destroy(&attributes);
    return job;
}

struct job_work *job_wait(struct job *job, uint64_t wait_ns)
{
    uint64_t until_ns = clock_monotonic_ns() + wait_ns;
    const struct timespec until = {(time_t)(until_ns / NS_PER_SECOND), (long)(until_ns % NS_PER_SECOND)};
    pthread_mutex_lock(&job->lock);
    while (!job->is_done && wait_ns &&
           pthread_cond_clockwait(&job->ended, &job->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    bool is_done = job->is_done;
    pthread_mutex_unlock(&job->lock);
    return is_done ? &job->work : NULL;
}

void job_release(struct job **job)
{
    if (*job)
        leave(*job, &(*job)->is_released);
    *job = NULL;
}

struct job_work *job_wait_patiently(struct job *job, struct patience *patience)
{
    struct job_work *done = job_wait(job, MAX(patience->left_ns, LEAST_PATIENCE_NS));
    if (!done)
        patience->left_ns = 0;
    return done;
}
