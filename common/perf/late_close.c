#include "perf/late_close.h"

#include <pthread.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    PAUSE_US = 25000
};

static void *close_all(void *argument)
{
    /* Two of these threads would take turns with that lock, and leave no pause. */
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    int_vec *descriptors = argument;
    pthread_mutex_lock(&one_at_a_time);

    VEC_EACH(fd, descriptors) {
        uint64_t start_ns = clock_monotonic_ns();
        close(*fd);
        /* A slow close holds a lock that every other tracepoint event needs, so let those have their turn. */
        if (clock_monotonic_ns() - start_ns > NS_PER_MS)
            usleep(PAUSE_US);
    }
    pthread_mutex_unlock(&one_at_a_time);
    VEC_FREE(descriptors);
    free(descriptors);
    return NULL;
}

void late_close(int_vec *descriptors)
{
    int_vec *taken = memory_copy(descriptors, sizeof *descriptors);
    *descriptors = (int_vec){0};
    pthread_t thread;
    if (taken->count > 0 && pthread_create(&thread, NULL, close_all, taken) == 0)
        pthread_detach(thread);
    else
        close_all(taken);
}
