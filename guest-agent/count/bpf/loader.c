#include "count/bpf/loader.h"

#include <stdlib.h>

#include "base/memory.h"

struct loader {
    uv_work_t work;
    struct programs *programs;
    struct error error;
    void (*done)(void *context);
    void *context;
};

static void load_in_thread(uv_work_t *work)
{
    /* One at a time, because the check for available memory allows for one. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct loader *loader = work->data;
    pthread_mutex_lock(&lock);
    loader->programs = programs_create(&loader->error);
    pthread_mutex_unlock(&lock);
}

static void after_load(uv_work_t *work, int status)
{
    (void)status;
    struct loader *loader = work->data;
    if (loader->done)
        loader->done(loader->context);
    programs_destroy(loader->programs);
    free(loader);
}

struct loader *loader_start(uv_loop_t *loop, void (*done)(void *context), void *context)
{
    struct loader *loader = NEW(struct loader);
    *loader = (struct loader){.work.data = loader, .done = done, .context = context};
    uv_queue_work(loop, &loader->work, load_in_thread, after_load);
    return loader;
}

void loader_cancel(struct loader *loader)
{
    if (loader)
        loader->done = NULL;
}

struct programs *loader_take(struct loader *finished, struct error *error)
{
    struct programs *programs = finished->programs;
    if (!programs)
        *error = finished->error;
    finished->programs = NULL;
    return programs;
}
