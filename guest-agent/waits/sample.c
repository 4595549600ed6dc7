#include "waits/sample.h"

#include "base/text.h"

/* The symbolizer's memory is given back after this long without use. */
#define NAMER_KEPT_NS (30 * NS_PER_SECOND)

enum {
    STACKS_MAX = 4,
    GROUPS_MAX = 4096,
};

void wait_sampling_deinit(struct wait_sampling *sampling)
{
    wait_probe_destroy(sampling->probe);
    function_namer_destroy(sampling->namer);
    link_addresses_deinit(&sampling->link_addresses);
    VEC_FREE(&sampling->groups);
    map_deinit(&sampling->wanted);
    map_deinit(&sampling->were_running);
}

static bool name_function(struct wait_sampling *sampling, const struct listed_thread *thread, bool is_running,
                          struct function_names *names)
{
    struct user_stack stack;
    if (!wait_probe_copy_stack(sampling->probe, thread->seen, &stack) ||
        (!sampling->namer && !(sampling->namer = function_namer_create())))
        return false;
    sampling->namer_used_ns = clock_monotonic_ns();
    function_namer_find(sampling->namer, thread->seen, &stack, is_running, names);
    return true;
}

static bool has_backlog(const sampled_wait_vec *waits, uint32_t pid)
{
    VEC_EACH(wait, waits)
        if (wait->group.pid == pid && wait->group.kind == WAIT_UNREAD && wait->group.is_slow)
            return true;
    return false;
}

/* Reading a program's symbols costs, so that is not done for one that runs only now and then. */
static bool needs_function(const struct wait_sampling *sampling, const sampled_wait_vec *waits,
                           const struct wait_group *group)
{
    if (!map_get(&sampling->wanted, group->pid))
        return false;
    return group->kind == WAIT_LOCK ||
           (group->kind == WAIT_RUNNING && map_get(&sampling->were_running, group->pid) &&
            (sampling->detail == WAITS_WITH_HOT_FUNCTIONS || has_backlog(waits, group->pid)));
}

/* The groups take turns, so that none is always left out. */
static void name_functions(struct wait_sampling *sampling, sampled_wait_vec *waits)
{
    size_t stacks = 0, first = sampling->turn;
    for (size_t i = 0; i < waits->count && stacks < STACKS_MAX; i++) {
        struct sampled_wait *wait = &waits->items[(first + i) % waits->count];
        if (!needs_function(sampling, waits, &wait->group))
            continue;
        sampling->turn = first + i + 1;
        stacks++;
        struct function_names holder;
        if (wait->group.holder && name_function(sampling, wait->group.holder, false, &holder))
            TEXT_COPY(wait->holder_function, holder.function);
        wait->has_stack =
            name_function(sampling, wait->group.thread, wait->group.kind == WAIT_RUNNING, &wait->names);
    }
    if (clock_monotonic_ns() > sampling->namer_used_ns + NAMER_KEPT_NS) {
        function_namer_destroy(sampling->namer);
        sampling->namer = NULL;
    }
}

static void describe(struct wait_sampling *sampling, struct sampled_wait *wait)
{
    const struct wait_group *group = &wait->group;
    if (group->kind == WAIT_CALL && !group->peer_pid)
        wait->mac = link_addresses_find(&sampling->link_addresses, group->address);
    if (!group->holder)
        return;
    wait->holder_tid = group->holder->seen->tid;
    wait->holder_activity = group->holder->activity;
    TEXT_FORMAT(wait->holder_name, "%.15s", group->holder->seen->comm);
}

int wait_sampling_take(struct wait_sampling *sampling, sampled_wait_vec *waits, struct error *error)
{
    if (!sampling->probe && !(sampling->probe = wait_probe_create(error)))
        return -1;
    const struct listing *listing = wait_probe_list(sampling->probe);
    if (!listing)
        return error_set(error, "cannot list the guest's threads and sockets");
    waits_judge(listing, &sampling->groups);
    waits->count = 0;
    for (size_t i = 0; i < MIN(sampling->groups.count, (size_t)GROUPS_MAX); i++) {
        struct sampled_wait *wait = VEC_ADD(waits);
        wait->group = sampling->groups.items[i];
        describe(sampling, wait);
    }
    if (sampling->with_stacks)
        name_functions(sampling, waits);
    map_deinit(&sampling->were_running);
    VEC_EACH(wait, waits) {
        if (wait->group.kind == WAIT_RUNNING)
            map_put(&sampling->were_running, wait->group.pid, sampling);
        wait->group.thread = wait->group.holder = NULL;
    }
    return 0;
}
