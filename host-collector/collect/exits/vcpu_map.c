#include "collect/exits/vcpu_map.h"

#include <errno.h>

#include "base/clock.h"

#define PATIENCE_LEAST_NS (10 * NS_PER_MS)
#define PATIENCE_MOST_NS (30 * NS_PER_SECOND)

static int handle_request(void *state, const vm_process_vec *vms, const struct broker_message *request,
                          struct broker_message *reply, struct error *error)
{
    (void)state;
    uint32_t pid = 0;
    if (request->data.count == sizeof pid)
        memcpy(&pid, request->data.items, sizeof pid);
    const struct vm_process *vm = vm_process_find(vms, pid);
    if (!vm)
        return error_errno(error, ESRCH, "process %u is not a VM", pid);

    vcpu_thread_vec threads = {0};
    vcpu_threads_find(vm, &threads);
    VEC_EACH(thread, &threads)
        if (thread->vcpu != VCPU_UNNUMBERED)
            byte_vec_append(&reply->data, thread, sizeof *thread);
    VEC_FREE(&threads);
    return 0;
}

const struct broker_service vcpu_map_service = {.handle = handle_request};

void vcpu_map_deinit(struct vcpu_map *map)
{
    VEC_FREE(&map->threads);
}

uint32_t vcpu_map_find(const struct vcpu_map *map, uint32_t tid)
{
    VEC_EACH(thread, &map->threads)
        if ((uint32_t)thread->tid == tid)
            return thread->vcpu;
    return VCPU_UNNUMBERED;
}

static bool covers(const struct vcpu_map *map, const struct exit_tally *tally)
{
    VEC_EACH(thread, &tally->threads)
        if (vcpu_map_find(map, thread->tid) == VCPU_UNNUMBERED)
            return false;
    return map->threads.count > 0;
}

void vcpu_map_update(struct vcpu_map *map, struct broker *broker, uint32_t pid,
                     const struct exit_tally *tally)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < map->ask_at_ns || covers(map, tally))
        return;

    struct broker_message reply = {0};
    broker_call(broker, &vcpu_map_service, &pid, sizeof pid, &reply, NULL);
    struct vcpu_thread thread;
    for (size_t at = 0; at + sizeof thread <= reply.data.count; at += sizeof thread) {
        memcpy(&thread, reply.data.items + at, sizeof thread);
        if (vcpu_map_find(map, (uint32_t)thread.tid) == VCPU_UNNUMBERED)
            VEC_PUSH(&map->threads, thread);
    }
    broker_message_deinit(&reply);
    map->patience_ns =
        covers(map, tally) ? 0 : MIN(2 * map->patience_ns + PATIENCE_LEAST_NS, PATIENCE_MOST_NS);
    map->ask_at_ns = now_ns + map->patience_ns;
}

static struct vcpu_exits *entry_of(struct exits *exits, uint32_t vcpu)
{
    VEC_EACH(entry, &exits->by_vcpu)
        if (entry->vcpu == vcpu)
            return entry;
    struct vcpu_exits *entry = VEC_ADD(&exits->by_vcpu);
    entry->vcpu = vcpu;
    return entry;
}

void vcpu_map_split(const struct vcpu_map *map, const struct exit_tally *tally, struct exits *exits)
{
    exits->by_vcpu.count = 0;
    VEC_EACH(thread, &tally->threads) {
        uint32_t vcpu = vcpu_map_find(map, thread->tid);
        if (vcpu != VCPU_UNNUMBERED)
            entry_of(exits, vcpu)->count += thread->count;
    }
    /* The other vCPUs have had no exits, unless a thread that has had some could be one of them. */
    if (covers(map, tally))
        VEC_EACH(thread, &map->threads)
            entry_of(exits, thread->vcpu);
}
