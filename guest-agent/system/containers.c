#include "system/containers.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/cgroup_mounts.h"

enum {
    /* Callers wait for at most this long in each second. */
    WAIT_MS = 100,
    /* The kubelet names a container just after it has started. Each failure doubles the delay. */
    FIRST_RETRY_MS = 200,
    /* A container can be renamed, so a name is read again after this time too. */
    LAST_RETRY_MS = 60000,
    KNOWN_MAX = 4096,
    RUNTIME_CHECK_MS = 2000,
};

struct known_container {
    struct container_id id;
    char name[CONTAINER_NAME_SIZE];
    bool is_queued;
    uint64_t due_ns, delay_ms;
};

/* All but `root` is guarded by the lock. The thread runs for as long as the queue has entries. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_answer;
    const char *root;
    struct map known;
    VEC(struct known_container *) queue;
    uint64_t second_ns, waited_ns;
} names = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_answer = PTHREAD_COND_INITIALIZER, .root = ""};

void containers_set_root(const char *root)
{
    names.root = root;
}

/* /run is in memory, so this cannot block. */
bool containers_may_exist(void)
{
    static const char *const folders[] = {"docker", "containerd", "containers", "libpod", "crio", "k3s"};
    static bool exist;
    static uint64_t due_ns;
    if (exist || clock_monotonic_ns() < due_ns)
        return exist;
    due_ns = clock_monotonic_ns() + RUNTIME_CHECK_MS * NS_PER_MS;
    for (size_t i = 0; i < ARRAY_COUNT(folders); i++)
        exist |= file_exists("%s/run/%s", names.root, folders[i]);
    return exist;
}

static void *answer_queue(void *unused)
{
    pthread_mutex_lock(&names.lock);
    while (names.queue.count > 0) {
        struct known_container *container = names.queue.items[0];
        char name[CONTAINER_NAME_SIZE];
        pthread_mutex_unlock(&names.lock);
        bool is_found = container_files_find_name(names.root, &container->id, name);
        pthread_mutex_lock(&names.lock);
        if (is_found)
            TEXT_COPY(container->name, name);
        container->delay_ms =
            is_found ? LAST_RETRY_MS : MIN(MAX(2 * container->delay_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
        container->due_ns = clock_monotonic_ns() + container->delay_ms * NS_PER_MS;
        container->is_queued = false;
        VEC_REMOVE(&names.queue, 0);
        pthread_cond_broadcast(&names.has_answer);
    }
    pthread_mutex_unlock(&names.lock);
    return unused;
}

static void enqueue(struct known_container *container)
{
    pthread_t thread;
    if (names.queue.count == 0 &&
        (pthread_create(&thread, NULL, answer_queue, NULL) || pthread_detach(thread)))
        return;
    container->is_queued = true;
    VEC_PUSH(&names.queue, container);
}

static void await(const struct known_container *container)
{
    uint64_t start_ns = clock_monotonic_ns();
    if (start_ns >= names.second_ns + NS_PER_SECOND) {
        names.second_ns = start_ns;
        names.waited_ns = 0;
    }
    uint64_t end_ns = start_ns + quantity_rise(names.waited_ns, WAIT_MS * NS_PER_MS);
    struct timespec end = {(time_t)(end_ns / NS_PER_SECOND), (long)(end_ns % NS_PER_SECOND)};
    while (container->is_queued &&
           pthread_cond_clockwait(&names.has_answer, &names.lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    names.waited_ns += clock_monotonic_ns() - start_ns;
}

static void forget_all(void)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&names.known, &cursor));)
        free(entry->value);
    map_deinit(&names.known);
}

bool containers_find_name(const struct container_id *id, char name[CONTAINER_NAME_SIZE])
{
    uint64_t key = map_hash(id->is_pod, id->text, strlen(id->text));
    pthread_mutex_lock(&names.lock);
    if (names.known.count >= KNOWN_MAX && names.queue.count == 0)
        forget_all();
    struct known_container *container = map_get(&names.known, key);
    if (!container && names.known.count < KNOWN_MAX) {
        container = NEW(struct known_container);
        container->id = *id;
        map_put(&names.known, key, container);
    }
    if (container && !container->is_queued && clock_monotonic_ns() >= container->due_ns) {
        enqueue(container);
        if (!container->name[0])
            await(container);
    }
    text_copy(name, CONTAINER_NAME_SIZE, container ? container->name : "");
    pthread_mutex_unlock(&names.lock);
    return name[0];
}

struct placement {
    bool is_in_one;
    char pod[CONTAINER_NAME_SIZE], container[CONTAINER_NAME_SIZE];
};

/* It takes the first container in the text, and the pod above that. Any below it are the container's own. */
static void find_placement(char *paths, struct placement *place)
{
    *place = (struct placement){0};
    struct container_id id = {.is_pod = true};
    for (const char *folder; id.is_pod && (folder = strsep(&paths, "/\n"));) {
        if (container_id_of_cgroup(folder, &id)) {
            place->is_in_one = true;
            containers_find_name(&id, id.is_pod ? place->pod : place->container);
        }
    }
}

enum container_search containers_label_process(pid_t pid, char *label, size_t size)
{
    char paths[8192], text[CONTAINER_NAME_SIZE + 16];
    if (!containers_may_exist() || file_read(paths, sizeof paths, "%s/proc/%d/cgroup", names.root, pid) < 0)
        return CONTAINER_NONE;
    struct placement place;
    find_placement(paths, &place);
    if (!place.pod[0] && !place.container[0])
        return place.is_in_one ? CONTAINER_UNNAMED : CONTAINER_NONE;
    TEXT_FORMAT(text, "%s%s", place.pod[0] ? POD_LABEL : CONTAINER_LABEL,
                place.pod[0] ? place.pod : place.container);
    text_abridge(label, size, text);
    return CONTAINER_NAMED;
}

void containers_name_cgroup(struct list_row *row, const char *path)
{
    char copy[CGROUP_PATH_SIZE], text[2 * CONTAINER_NAME_SIZE + 32] = "";
    struct placement place;
    TEXT_COPY(copy, path);
    find_placement(copy, &place);
    if (place.container[0])
        TEXT_FORMAT(text, CONTAINER_LABEL "%s%s", place.container, place.pod[0] ? " of " : "");
    if (place.pod[0])
        TEXT_APPEND(text, POD_LABEL "%s", place.pod);
    if (text[0])
        text_abridge(row->name, sizeof row->name, text);
    else
        row_name_path(row, path);
}
