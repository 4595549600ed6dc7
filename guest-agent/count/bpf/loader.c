#include "count/bpf/loader.h"

#include <pthread.h>

#include "base/memory.h"

struct loader {
    uv_work_t work;
    struct program_size size;
    struct program *program;
    struct error error;
    void (*done)(void *context);
    void *context;
};

/* What is known of the kernel's types is cached without a lock. */
static struct program *create_alone(struct program_size size, struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    struct program *program = program_create(size, error);
    pthread_mutex_unlock(&lock);
    return program;
}

static void load_in_thread(uv_work_t *work)
{
    struct loader *loader = work->data;
    loader->program = create_alone(loader->size, &loader->error);
}

static void after_load(uv_work_t *work, int status)
{
    (void)status;
    struct loader *loader = work->data;
    if (loader->done)
        loader->done(loader->context);
    program_destroy(loader->program);
    free(loader);
}

struct loader *loader_start(uv_loop_t *loop, struct program_size size, void (*done)(void *context),
                            void *context)
{
    struct loader *loader = NEW(struct loader);
    *loader = (struct loader){.work.data = loader, .size = size, .done = done, .context = context};
    uv_queue_work(loop, &loader->work, load_in_thread, after_load);
    return loader;
}

void loader_cancel(struct loader *loader)
{
    if (loader)
        loader->done = NULL;
}

struct program *loader_take(struct loader *finished, struct program_size size, struct error *error)
{
    if (!finished)
        return create_alone(size, error);
    struct program *program = finished->program;
    if (!program && error)
        *error = finished->error;
    finished->program = NULL;
    return program;
}
