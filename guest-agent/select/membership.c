#include "select/membership.h"

#include "base/clock.h"
#include "base/text.h"

enum {
    DEPARTED_MS = 2000
};

size_t members_target_index(const struct selection *selection, const struct target *target)
{
    return (size_t)(target - selection->targets.items);
}

bool members_has(const struct target *target, const struct process *process)
{
    return process && map_get(&target->members, (uint64_t)process->pid);
}

void members_recount(struct target *target, int32_t before, int32_t now)
{
    struct selection_census *census = &target->census;
    census->processes += (uint32_t)((now > 0) - (before > 0));
    census->threads += (uint32_t)(MAX(now, 0) - MAX(before, 0));
    census->peak_processes = MAX(census->peak_processes, census->processes);
    census->peak_threads = MAX(census->peak_threads, census->threads);
}

void members_join(struct selection *selection, struct target *target, struct process *process,
                  const struct process *parent)
{
    map_put(&target->members, (uint64_t)process->pid, process);
    target->about.matched = true;
    members_recount(target, 0, process->threads);
    TELL(selection, joined, members_target_index(selection, target), process, parent);
}

void members_leave(struct selection *selection, struct target *target, struct process *process)
{
    map_remove(&target->members, (uint64_t)process->pid);
    members_recount(target, process->threads, 0);
    TELL(selection, left, members_target_index(selection, target), process);
}

/* Makes every member leave that is not in the set `staying`. */
static void dismiss(struct selection *selection, struct target *target, const struct map *staying)
{
    VEC(struct process *) leaving = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&target->members, &cursor));) {
        const struct process *process = entry->value;
        /* One that is exiting has left its cgroup's list already. Its end is the tracker's to tell. */
        if (!map_get(staying, entry->key) && !(target->cgroup && process->leader_exited))
            VEC_PUSH(&leaving, entry->value);
    }
    VEC_EACH(process, &leaving)
        members_leave(selection, target, *process);
    VEC_FREE(&leaving);
}

static bool accepts(const struct target *target, struct process *process)
{
    char name[PROCESS_NAME_SIZE];
    if (target->cgroup)
        return cgroup_holds(target->cgroup, process->pid);
    if (target->about.kind == TARGET_TOP)
        return !target->about.vacant && text_equal(top_name(process, name), target->about.name);
    return matcher_accepts(&target->matcher, process);
}

void members_judge(struct selection *selection, struct target *target, struct process *process)
{
    bool member = members_has(target, process);
    if ((member && target->about.inherits) || accepts(target, process) == member)
        return;
    if (member)
        members_leave(selection, target, process);
    else
        members_join(selection, target, process, NULL);
}

void members_judge_all(struct selection *selection, struct target *target)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(tracker_processes(selection->tracker), &cursor));)
        members_judge(selection, target, entry->value);
}

struct process *members_find_process(const struct selection *selection, pid_t pid)
{
    return map_get(tracker_processes(selection->tracker), (uint64_t)pid);
}

void members_forget_departed(struct selection *selection)
{
    uint64_t now = clock_monotonic_ns();
    if (now < selection->departed_ns + DEPARTED_MS * NS_PER_MS)
        return;
    selection->departed_ns = now;
    VEC_EACH(target, &selection->targets) {
        map_deinit(&target->departed[1]);
        target->departed[1] = target->departed[0];
        target->departed[0] = (struct map){0};
    }
}

static void list_cgroup(struct selection *selection, struct target *target)
{
    int_vec pids = {0};
    struct map inside = {0};
    cgroup_list(target->cgroup, &pids);
    tracker_sync(selection->tracker);
    VEC_EACH(pid, &pids) {
        struct process *process = members_find_process(selection, *pid);
        if (process && !members_has(target, process))
            members_join(selection, target, process, NULL);
        map_put(&inside, (uint64_t)*pid, target);
    }
    /* A member that was made while the lists were read is not in them. */
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&target->members, &cursor));)
        if (!map_get(&inside, entry->key) && cgroup_holds(target->cgroup, (pid_t)entry->key))
            map_put(&inside, entry->key, target);
    dismiss(selection, target, &inside);
    map_deinit(&inside);
    VEC_FREE(&pids);
}

void members_follow_cgroups(struct selection *selection, bool list_all)
{
    if (list_all)
        selection->listed_ns = clock_monotonic_ns();
    VEC_EACH(target, &selection->targets) {
        struct cgroup *cgroup = target->cgroup;
        if (!cgroup)
            continue;
        cgroup_watch(cgroup, selection->inotify_fd);
        bool replaced = cgroup_locate(cgroup);
        if (replaced) {
            dismiss(selection, target, &(struct map){0});
            target->about.matched |= cgroup->fd >= 0;
            target->about.everything = cgroup->is_root;
            target->about.cgroup_fd = cgroup->hierarchy && cgroup->hierarchy->counts ? cgroup->fd : -1;
            TELL(selection, replaced, members_target_index(selection, target));
        }
        if (replaced || list_all)
            list_cgroup(selection, target);
    }
}

void members_rank(struct selection *selection)
{
    struct target *targets = selection->targets.items + selection->first_place;
    char names[WATCH_TOP_MAX][PROCESS_NAME_SIZE];
    for (size_t i = 0; i < selection->places; i++)
        memcpy(names[i], targets[i].about.name, PROCESS_NAME_SIZE);
    top_load_vec loads = {0};
    uint64_t span_ns = top_meter_measure(&selection->meter, tracker_processes(selection->tracker),
                                         selection->rankings == 0, &loads);
    top_rank(names, selection->places, &loads, span_ns);
    VEC_FREE(&loads);

    for (size_t i = 0; i < selection->places; i++) {
        struct target *target = &targets[i];
        if (text_equal(names[i], target->about.name))
            continue;
        dismiss(selection, target, &(struct map){0});
        map_deinit(&target->departed[0]);
        map_deinit(&target->departed[1]);
        memcpy(target->about.name, names[i], PROCESS_NAME_SIZE);
        target->about.vacant = false;
        target->census = (struct selection_census){0};
        target->about.generation = selection->rankings;
        TELL(selection, replaced, members_target_index(selection, target));
        members_judge_all(selection, target);
    }
    selection->rankings++;
}
