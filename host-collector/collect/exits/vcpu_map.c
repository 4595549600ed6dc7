#include "collect/exits/vcpu_map.h"

void vcpu_map_deinit(struct vcpu_map *map)
{
    broker_forget(map->vmm.broker, map);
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

static void on_survey(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct vcpu_map *map = context;
    struct host_survey survey = {0};
    map->is_asking = false;
    if (reply)
        host_survey_init(&survey, reply);
    VEC_EACH(thread, &survey.threads)
        if (thread->role == THREAD_VCPU && thread->vcpu != VCPU_UNNUMBERED &&
            vcpu_map_find(map, (uint32_t)thread->tid) == VCPU_UNNUMBERED)
            VEC_PUSH(&map->threads, *thread);
    host_survey_deinit(&survey);
}

void vcpu_map_update(struct vcpu_map *map, const struct exit_tally *tally)
{
    if (covers(map, tally)) {
        backoff_reset(&map->retry);
    } else if (!map->is_asking && !backoff_is_waiting(&map->retry)) {
        map->is_asking = true;
        backoff_note_failure(&map->retry); /* until the answer is seen to cover every thread */
        broker_send(map->vmm.broker, host_vmm_request(&map->vmm, REQUEST_SURVEY_THREADS), on_survey, map);
    }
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
