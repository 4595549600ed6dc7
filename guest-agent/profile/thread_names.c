#include "profile/thread_names.h"

#include "base/file.h"
#include "base/text.h"

enum {
    THREADS_MAX = 1 << 17
};

static void forget_all(struct thread_names *names)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&names->by_tid, &cursor));)
        free(entry->value);
    map_deinit(&names->by_tid);
}

void thread_names_deinit(struct thread_names *names)
{
    forget_all(names);
    VEC_FREE(&names->exited);
    VEC_FREE(&names->expiring);
}

/* A `name` of NULL removes it. */
static const char *set_name(struct thread_names *names, uint32_t tid, const char *name)
{
    char *copy = name ? memory_copy_string(name) : NULL;
    if (names->by_tid.count * names->limit_divisor >= THREADS_MAX)
        forget_all(names);
    free(copy ? map_put(&names->by_tid, tid, copy) : map_remove(&names->by_tid, tid));
    return copy;
}

void thread_names_apply(struct thread_names *names, const struct perf_record *record)
{
    if (record->type == PERF_RECORD_FORK)
        set_name(names, record->tid, map_get(&names->by_tid, record->other_tid));
    else if (record->type == PERF_RECORD_COMM)
        set_name(names, record->tid, record->name);
    else if (record->type == PERF_RECORD_EXIT)
        VEC_PUSH(&names->exited, (int)record->tid);
}

void thread_names_sweep(struct thread_names *names)
{
    VEC_EACH(tid, &names->expiring)
        set_name(names, (uint32_t)*tid, NULL);
    int_vec emptied = names->expiring;
    emptied.count = 0;
    names->expiring = names->exited;
    names->exited = emptied;
}

const char *thread_names_get(struct thread_names *names, pid_t pid, pid_t tid)
{
    const char *known = map_get(&names->by_tid, (uint32_t)tid);
    char name[COMM_SIZE + 1];
    if (known || !file_read_line(name, sizeof name, "/proc/%d/task/%d/comm", pid, tid))
        return known;
    return set_name(names, (uint32_t)tid, name);
}
