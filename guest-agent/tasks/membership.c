#include "tasks/membership.h"

#include "base/clock.h"
#include "base/text.h"
#include "system/containers.h"

enum {
    EXITED_KEEP_MS = 2000,
    ANCESTORS_MAX = 1024
};

size_t membership_target_index(const struct selection *selection, const struct target_state *target)
{
    return (size_t)(target - selection->targets.items);
}

bool membership_has(const struct target_state *target, const struct tracked_process *process)
{
    return process && map_get(&target->processes, (uint64_t)process->pid);
}

void membership_update_counts(struct target_state *target, int32_t before, int32_t now)
{
    struct process_counts *counts = &target->counts;
    counts->processes += (uint32_t)((now > 0) - (before > 0));
    counts->threads += (uint32_t)(MAX(now, 0) - MAX(before, 0));
    counts->peak_processes = MAX(counts->peak_processes, counts->processes);
    counts->peak_threads = MAX(counts->peak_threads, counts->threads);
}

void membership_join(struct selection *selection, struct target_state *target,
                     struct tracked_process *process, const struct tracked_process *parent)
{
    map_put(&target->processes, (uint64_t)process->pid, process);
    target->info.matched = true;
    membership_update_counts(target, 0, process->threads);
    NOTIFY(selection, joined, membership_target_index(selection, target), process, parent);
}

void membership_leave(struct selection *selection, struct target_state *target,
                      struct tracked_process *process)
{
    map_remove(&target->processes, (uint64_t)process->pid);
    membership_update_counts(target, process->threads, 0);
    NOTIFY(selection, left, membership_target_index(selection, target), process);
}

/* Removes all processes from the target that are not in the set `staying`. */
static void remove_processes_except(struct selection *selection, struct target_state *target,
                                    const struct map *staying)
{
    VEC(struct tracked_process *) leaving = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&target->processes, &cursor));) {
        const struct tracked_process *process = entry->value;
        /*
         * An exiting process is already missing from cgroup.procs. Leave it to the tracker to report its
         * exit.
         */
        if (!map_get(staying, entry->key) && !(target->cgroup && process->leader_exited))
            VEC_PUSH(&leaving, entry->value);
    }
    VEC_EACH(process, &leaving)
        membership_leave(selection, target, *process);
    VEC_FREE(&leaving);
}

static bool is_moving(const struct tracked_process *process)
{
    return process->event && process->event->kind == TASK_EVENT_MOVE;
}

static bool accepts(const struct target_state *target, struct tracked_process *process)
{
    char name[PROCESS_NAME_SIZE];
    if (target->cgroup)
        return cgroup_contains(target->cgroup, process->pid,
                               is_moving(process) ? process->event->text : NULL);
    if (target->info.kind == TARGET_TOP)
        return !target->info.vacant && text_equal(top_name(process, name), target->info.name);
    return matcher_accepts(&target->matcher, process,
                           membership_has(target, process) && !process->arguments_unread);
}

void membership_update(struct selection *selection, struct target_state *target,
                       struct tracked_process *process)
{
    bool is_member = membership_has(target, process);
    bool stays = is_member && target->info.inherits && !(target->cgroup && is_moving(process));
    if (stays || accepts(target, process) == is_member)
        return;
    if (is_member)
        membership_leave(selection, target, process);
    else
        membership_join(selection, target, process, NULL);
}

void membership_update_all(struct selection *selection, struct target_state *target)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(tracker_processes(selection->tracker), &cursor));)
        membership_update(selection, target, entry->value);
}

static bool descends_from_member(const struct selection *selection, const struct target_state *target,
                                 const struct tracked_process *process)
{
    for (int depth = 0; process && depth < ANCESTORS_MAX; depth++) {
        const struct tracked_process *parent = membership_find_process(selection, process->parent_pid);
        /* A process that is younger than its supposed child has reused the parent's pid. */
        process =
            parent && parent->start_ns <= process->start_ns + process->start_uncertainty_ns ? parent : NULL;
        if (membership_has(target, process) && !matcher_takes_part(&target->matcher, process->pid))
            return true;
    }
    return false;
}

void membership_take_descendants(struct selection *selection, struct target_state *target)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(tracker_processes(selection->tracker), &cursor));)
        if (!membership_has(target, entry->value) && descends_from_member(selection, target, entry->value))
            membership_join(selection, target, entry->value, NULL);
}

struct tracked_process *membership_find_process(const struct selection *selection, pid_t pid)
{
    return map_get(tracker_processes(selection->tracker), (uint64_t)pid);
}

void membership_expire_exited(struct selection *selection)
{
    uint64_t now = clock_monotonic_ns();
    if (now < selection->expired_ns + EXITED_KEEP_MS * NS_PER_MS)
        return;
    selection->expired_ns = now;
    VEC_EACH(target, &selection->targets) {
        map_deinit(&target->recently_exited[1]);
        target->recently_exited[1] = target->recently_exited[0];
        target->recently_exited[0] = (struct map){0};
    }
}

static void list_cgroup(struct selection *selection, struct target_state *target)
{
    int_vec pids = {0};
    struct map inside = {0};
    if (cgroup_list(target->cgroup, &pids) && selection->reports_moves)
        NOTIFY(selection, replaced, membership_target_index(selection, target));
    tracker_sync(selection->tracker);
    VEC_EACH(pid, &pids) {
        struct tracked_process *process = membership_find_process(selection, *pid);
        if (process && !membership_has(target, process))
            membership_join(selection, target, process, NULL);
        map_put(&inside, (uint64_t)*pid, target);
    }
    /* A process that was forked while the lists were being read is not in them. */
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&target->processes, &cursor));)
        if (!map_get(&inside, entry->key) && cgroup_contains(target->cgroup, (pid_t)entry->key, NULL))
            map_put(&inside, entry->key, target);
    remove_processes_except(selection, target, &inside);
    map_deinit(&inside);
    VEC_FREE(&pids);
}

void membership_follow_cgroups(struct selection *selection, bool list_all)
{
    if (list_all)
        selection->listed_ns = clock_monotonic_ns();
    VEC_EACH(target, &selection->targets) {
        struct cgroup *cgroup = target->cgroup;
        if (!cgroup)
            continue;
        bool replaced = cgroup_locate(cgroup, selection->inotify_fd);
        if (replaced) {
            if (!selection->reports_moves)
                remove_processes_except(selection, target, &(struct map){0});
            target->info.matched |= cgroup->matches.count > 0;
            target->info.everything = cgroup->is_root;
            NOTIFY(selection, replaced, membership_target_index(selection, target));
        }
        if (replaced || list_all)
            list_cgroup(selection, target);
    }
}

void membership_rank_top(struct selection *selection, bool is_early)
{
    struct target_state *targets = selection->targets.items + selection->first_top_slot;
    char names[WATCH_TOP_MAX][PROCESS_NAME_SIZE];
    for (size_t i = 0; i < selection->top_slots; i++)
        memcpy(names[i], targets[i].info.name, PROCESS_NAME_SIZE);
    top_load_vec loads = {0};
    static const struct map none;
    uint64_t span_ns = top_meter_measure(
        &selection->meter, selection->only_peers ? &none : tracker_processes(selection->tracker), is_early,
        &loads);
    top_rank(names, selection->top_slots, &loads, span_ns);
    VEC_FREE(&loads);

    for (size_t i = 0; i < selection->top_slots; i++) {
        struct target_state *target = &targets[i];
        if (text_equal(names[i], target->info.name)) {
            /* No event says that the name of a process's container has been found. */
            if (containers_may_exist())
                membership_update_all(selection, target);
            continue;
        }
        remove_processes_except(selection, target, &(struct map){0});
        map_deinit(&target->recently_exited[0]);
        map_deinit(&target->recently_exited[1]);
        memcpy(target->info.name, names[i], PROCESS_NAME_SIZE);
        target->info.vacant = false;
        target->counts = (struct process_counts){0};
        target->info.generation = selection->rankings;
        NOTIFY(selection, replaced, membership_target_index(selection, target));
        membership_update_all(selection, target);
    }
    selection->rankings++;
    selection->has_early_ranking = is_early;
}
