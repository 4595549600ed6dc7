#include "tasks/selection.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "io/loop.h"
#include "tasks/membership.h"
#include "tasks/tracker_state.h"

enum {
    FIRST_RANKING_MS = 100,
    RANKING_MS = 1900, /* with a reading every second, this re-ranks at every other one */
    PEER_RANKING_MS = 400,
    CGROUP_LISTING_MS = 450,
};

/*
 * An exec's task event arrives before the new command line is in place, and a process that rewrites its
 * command line causes no event. So a changed process is matched again after these delays.
 */
static const uint64_t recheck_delays_ms[] = {1, 4, 15, 25, 250};

static void on_recheck_timer(uv_timer_t *timer)
{
    struct selection *selection = timer->data;
    tracker_sync(selection->tracker);
    uint64_t now = uv_now(timer->loop), next_ms = UINT64_MAX;
    size_t kept = 0;
    VEC_EACH(recheck, &selection->rechecks) {
        struct tracked_process *process = membership_find_process(selection, recheck->pid);
        if (!process || process->leader_exited || process->changed_ns != recheck->changed_ns)
            continue;
        if (recheck->due_ms <= now) {
            VEC_EACH(target, &selection->targets)
                if (!target->cgroup)
                    membership_update(selection, target, process);
            if (++recheck->done == ARRAY_COUNT(recheck_delays_ms))
                continue;
            recheck->due_ms = now + recheck_delays_ms[recheck->done];
        }
        next_ms = MIN(next_ms, recheck->due_ms);
        selection->rechecks.items[kept++] = *recheck;
    }
    selection->rechecks.count = kept;
    if (kept > 0)
        loop_timer_start_within(timer, on_recheck_timer, next_ms - now);
}

static void schedule_recheck(struct selection *selection, const struct tracked_process *process)
{
    bool wanted = false;
    VEC_EACH(target, &selection->targets)
        wanted |= matcher_may_change(&target->matcher, process) &&
                  !(target->info.inherits && membership_has(target, process));
    if (!wanted)
        return;
    uint64_t due_ms = uv_now(selection->timer->loop) + recheck_delays_ms[0];
    VEC_PUSH(&selection->rechecks, ((struct process_recheck){process->pid, 0, process->changed_ns, due_ms}));
    loop_timer_start_within(selection->timer, on_recheck_timer, recheck_delays_ms[0]);
}

static void on_started(void *context, struct tracked_process *process, const struct tracked_process *parent)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets) {
        map_remove(&target->recently_exited[0], (uint64_t)process->pid);
        map_remove(&target->recently_exited[1], (uint64_t)process->pid);
        if (!selection->started)
            continue;
        bool follows_member =
            membership_has(target, parent) && !matcher_takes_part(&target->matcher, parent->pid);
        /* Right after a fork, a child has its parent's cgroup and command line, whatever /proc shows by now.
         */
        bool like_parent = process->event && (target->cgroup || target->info.kind == TARGET_MATCH);
        if (follows_member && (target->info.inherits || like_parent))
            membership_join(selection, target, process, parent);
        else if (!like_parent)
            membership_update(selection, target, process);
    }
    if (selection->started)
        schedule_recheck(selection, process);
}

/* Whether the event that is being handled can change whether its process is in the target. */
static bool is_affected(const struct selection *selection, const struct target_state *target,
                        const struct task_event *event)
{
    if (!event)
        return true;
    if (target->cgroup)
        return event->kind == TASK_EVENT_MOVE || !selection->reports_moves;
    return event->kind == TASK_EVENT_EXEC ||
           (event->kind == TASK_EVENT_MOVE && target->info.kind == TARGET_TOP) ||
           (event->kind == TASK_EVENT_COMM && target->info.kind != TARGET_MATCH);
}

static void on_changed(void *context, struct tracked_process *process)
{
    struct selection *selection = context;
    if (!selection->started)
        return;
    VEC_EACH(target, &selection->targets)
        if (is_affected(selection, target, process->event))
            membership_update(selection, target, process);
    schedule_recheck(selection, process);
}

static void on_arguments_read(void *context, struct tracked_process *process)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (selection->started && !target->cgroup)
            membership_update(selection, target, process);
}

static void on_ending(void *context, struct tracked_process *process)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (selection->ready && !membership_has(target, process) &&
            matcher_is_undecided(&target->matcher, process))
            NOTIFY(selection, undecided, membership_target_index(selection, target));
}

static void on_thread(void *context, struct tracked_process *process, const struct task_event *event)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets) {
        if (!membership_has(target, process))
            continue;
        NOTIFY(selection, thread, membership_target_index(selection, target), process, event);
        if (event->kind == TASK_EVENT_EXIT)
            matcher_forget_thread(&target->matcher, event->tid);
    }
}

static void on_threads_changed(void *context, const struct tracked_process *process, int32_t before)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (membership_has(target, process))
            membership_update_counts(target, before, process->threads);
}

static void on_detached(void *context, struct tracked_process *process, bool certain)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (membership_has(target, process))
            NOTIFY(selection, detached, membership_target_index(selection, target), process, certain);
}

static void on_exited(void *context, struct tracked_process *process)
{
    struct selection *selection = context;
    on_ending(selection, process);
    if (selection->top_slots > 0 && !selection->only_peers)
        top_meter_note_exit(&selection->meter, process, process->exited_cpu_ns);
    membership_expire_exited(selection);
    VEC_EACH(target, &selection->targets) {
        if (membership_has(target, process)) {
            map_put(&target->recently_exited[0], (uint64_t)process->pid, target);
            membership_leave(selection, target, process);
        }
        matcher_forget_pid(&target->matcher, process->pid);
    }
}

static void on_inotify(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct selection *selection = poll->data;
    char ignored[4096];
    while (read(selection->inotify_fd, ignored, sizeof ignored) > 0)
        continue;
    if (selection->ready)
        membership_follow_cgroups(selection, false);
}

static void finish_start(uv_idle_t *idle)
{
    struct selection *selection = idle->data;
    uv_idle_stop(idle);
    VEC_EACH(target, &selection->targets)
        if (selection->takes_children && target->info.inherits && !target->cgroup)
            membership_take_descendants(selection, target);
    membership_follow_cgroups(selection, true);
    if (selection->top_slots > 0)
        membership_rank_top(selection, true);
    selection->ready = true;
    NOTIFY(selection, ready);
}

/* The first sweep matches every target. The later ones find command lines that were rewritten. */
static void on_slice(uv_idle_t *idle)
{
    struct selection *selection = idle->data;
    tracker_sync(selection->tracker);
    uint64_t deadline_ns = clock_monotonic_ns() + TASKS_SLICE_NS;
    while (selection->unswept.count > 0 && clock_monotonic_ns() < deadline_ns) {
        struct tracked_process *process =
            membership_find_process(selection, selection->unswept.items[--selection->unswept.count]);
        VEC_EACH(target, &selection->targets)
            if (process && (selection->ready ? target->info.kind == TARGET_MATCH : !target->cgroup))
                membership_update(selection, target, process);
    }
    if (selection->unswept.count > 0)
        return;
    uv_idle_stop(idle);
    VEC_FREE(&selection->unswept);
    if (!selection->ready)
        selection->reads_tag = tracker_await_reads(selection->tracker);
}

static void on_all_read(void *context, uint64_t tag)
{
    struct selection *selection = context;
    if (tag == selection->reads_tag)
        uv_idle_start(selection->slices, finish_start);
}

static void start_sweep(struct selection *selection)
{
    size_t cursor = 0;
    selection->unswept.count = 0;
    for (struct map_entry *entry; (entry = map_next(tracker_processes(selection->tracker), &cursor));)
        VEC_PUSH(&selection->unswept, (int)entry->key);
    uv_idle_start(selection->slices, on_slice);
}

static void on_start(uv_timer_t *timer)
{
    struct selection *selection = timer->data;
    tracker_sync(selection->tracker);
    VEC_EACH(target, &selection->targets) {
        matcher_keep_pids(&target->matcher, tracker_processes(selection->tracker), selection->pids_as_of_ns);
        if (target->info.kind == TARGET_COMMAND && target->matcher.pids.count > 0)
            tracker_follow(selection->tracker, target->matcher.pids.items[0]);
    }
    selection->started = true;
    start_sweep(selection);
}

static void prepare(struct selection *selection)
{
    selection->prepared = true;
    bool ranks = selection->top_slots > 0 && !selection->only_peers;
    if (ranks) {
        top_load_vec unused = {0};
        top_meter_measure(&selection->meter, tracker_processes(selection->tracker), false, &unused);
        VEC_FREE(&unused);
    }
    uv_update_time(selection->timer->loop);
    uv_timer_start(selection->timer, on_start, ranks ? FIRST_RANKING_MS : 0, 0);
}

static void on_scanned(void *context, bool is_thorough)
{
    struct selection *selection = context;
    bool has_pattern = false;
    membership_expire_exited(selection);
    VEC_EACH(target, &selection->targets)
        has_pattern |= target->info.kind == TARGET_MATCH;
    if (!selection->prepared)
        prepare(selection);
    else if (selection->ready && has_pattern && is_thorough)
        start_sweep(selection);
}

static void on_cpu_online(void *context, int cpu)
{
    NOTIFY((struct selection *)context, cpu_online, cpu);
}

static void on_overrun(void *context)
{
    struct selection *selection = context;
    if (selection->started)
        NOTIFY(selection, overrun);
}

static const struct tracker_listener tracker_listener = {.started = on_started,
                                                         .ending = on_ending,
                                                         .thread = on_thread,
                                                         .changed = on_changed,
                                                         .arguments_read = on_arguments_read,
                                                         .all_read = on_all_read,
                                                         .threads_changed = on_threads_changed,
                                                         .detached = on_detached,
                                                         .exited = on_exited,
                                                         .scanned = on_scanned,
                                                         .cpu_online = on_cpu_online,
                                                         .overrun = on_overrun};

static int add_target(struct selection *selection, const struct watch *watch, size_t index, bool must_inherit,
                      struct error *error)
{
    const struct selector *selector = &watch->selectors.items[index];
    bool is_cgroup = selector->kind == TARGET_CGROUP || selector->kind == TARGET_UNIT ||
                     selector->kind == TARGET_CONTAINER || selector->kind == TARGET_POD;
    bool is_top = selector->kind == TARGET_TOP, is_all = selector->kind == TARGET_ALL;
    struct target_state *target = VEC_ADD(&selection->targets);
    target->info = (struct selection_target){.selector = (uint32_t)index,
                                             .kind = selector->kind,
                                             .vacant = is_top,
                                             .inherits = must_inherit || is_cgroup || is_all ||
                                                         (!is_top && !watch->no_inherit),
                                             .everything = is_all};
    if (is_top && selection->top_slots++ == 0)
        selection->first_top_slot = membership_target_index(selection, target);
    selection->only_peers |= is_top && selector->only_peers;
    if (!is_cgroup)
        return matcher_init(&target->matcher, selector, error);
    if (selection->inotify_fd < 0)
        selection->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    target->info.cgroup = target->cgroup = NEW(struct cgroup);
    cgroup_init(target->cgroup, selector, "/proc/self/mounts");
    return matcher_init(&target->matcher, selector, error);
}

struct selection *selection_create(uv_loop_t *loop, const struct watch *watch, enum selection_mode mode,
                                   const struct selection_listener *listener, void *context,
                                   struct error *error)
{
    static const struct selection_listener no_listener;
    struct selection *selection = NEW(struct selection);
    *selection = (struct selection){.listener = listener ? listener : &no_listener,
                                    .context = context,
                                    .reports_moves = mode == SELECTION_BY_RECORDS,
                                    .takes_children = watch->children,
                                    .pids_as_of_ns = watch->pids_as_of_ns,
                                    .inotify_fd = -1};
    int result = watch_check_targets(watch, error);
    for (size_t i = 0; result == 0 && i < watch->selectors.count; i++)
        for (size_t left = selector_target_count(&watch->selectors.items[i]); result == 0 && left > 0; left--)
            result = add_target(selection, watch, i, mode == SELECTION_ALWAYS_INHERITS, error);
    if (result < 0) {
        selection_destroy(selection);
        return NULL;
    }
    selection->tracker = tracker_subscribe(loop, mode != SELECTION_BY_RECORDS, &tracker_listener, selection);
    if (selection->inotify_fd >= 0)
        selection->inotify_poll =
            loop_poll_create(loop, selection->inotify_fd, UV_READABLE, on_inotify, selection);
    selection->timer = loop_timer_create(loop, selection);
    selection->slices = loop_idle_create(loop, selection);
    if (!tracker_is_scanning(selection->tracker))
        prepare(selection);
    return selection;
}

void selection_destroy(struct selection *selection)
{
    if (!selection)
        return;
    if (selection->tracker)
        tracker_unsubscribe(selection->tracker, selection);
    loop_handle_destroy(selection->timer);
    loop_handle_destroy(selection->slices);
    VEC_FREE(&selection->unswept);
    loop_handle_destroy(selection->inotify_poll);
    if (selection->inotify_fd >= 0)
        close(selection->inotify_fd);
    VEC_EACH(target, &selection->targets) {
        matcher_deinit(&target->matcher);
        if (target->cgroup)
            cgroup_deinit(target->cgroup);
        free(target->cgroup);
        map_deinit(&target->processes);
        map_deinit(&target->recently_exited[0]);
        map_deinit(&target->recently_exited[1]);
    }
    top_meter_deinit(&selection->meter);
    VEC_FREE(&selection->targets);
    VEC_FREE(&selection->rechecks);
    free(selection);
}

void selection_sync(struct selection *selection)
{
    tracker_sync(selection->tracker);
}

void selection_refresh(struct selection *selection)
{
    uint64_t now = clock_monotonic_ns();
    if (!selection->ready)
        return;
    if (now >= selection->listed_ns + CGROUP_LISTING_MS * NS_PER_MS)
        membership_follow_cgroups(selection, true);
    /* The first ranking is based on a short measurement, so the second comes early. */
    uint64_t period_ms = selection->only_peers          ? PEER_RANKING_MS
                         : selection->has_early_ranking ? RANKING_MS / 2
                                                        : RANKING_MS;
    if (selection->top_slots > 0 && now >= selection->meter.measured_ns + period_ms * NS_PER_MS)
        membership_rank_top(selection, false);
}

void selection_note_wait(struct selection *selection, pid_t pid, bool is_peer, uint64_t ns)
{
    struct tracked_process *process = membership_find_process(selection, pid);
    if (process && selection->top_slots > 0 && (is_peer || !selection->only_peers))
        top_meter_add(&selection->meter, process, ns);
}

void selection_rank_waits(struct selection *selection)
{
    if (selection->top_slots > 0)
        membership_rank_top(selection, true);
}

size_t selection_target_count(const struct selection *selection)
{
    return selection->targets.count;
}

const struct selection_target *selection_target(const struct selection *selection, size_t target)
{
    return &selection->targets.items[target].info;
}

bool selection_contains(const struct selection *selection, size_t target, pid_t pid)
{
    const struct target_state *found = &selection->targets.items[target];
    return found->info.everything || map_get(&found->processes, (uint64_t)pid) ||
           map_get(&found->recently_exited[0], (uint64_t)pid) ||
           map_get(&found->recently_exited[1], (uint64_t)pid);
}

struct tracked_process *selection_next_process(const struct selection *selection, size_t target,
                                               size_t *cursor)
{
    struct map_entry *entry = map_next(&selection->targets.items[target].processes, cursor);
    return entry ? entry->value : NULL;
}

bool selection_has_task_events(const struct selection *selection)
{
    return tracker_has_task_events(selection->tracker);
}

struct process_counts selection_take_process_counts(struct selection *selection, size_t target)
{
    struct process_counts *counts = &selection->targets.items[target].counts, result = *counts;
    counts->peak_processes = counts->processes;
    counts->peak_threads = counts->threads;
    return result;
}

bool selection_takes_part(const struct selection *selection, size_t target, pid_t pid)
{
    return matcher_takes_part(&selection->targets.items[target].matcher, pid);
}

bool selection_takes_thread(const struct selection *selection, size_t target, pid_t pid, pid_t tid)
{
    const struct matcher *matcher = &selection->targets.items[target].matcher;
    return !matcher_takes_part(matcher, pid) || matcher_takes_thread(matcher, tid);
}

const struct map *selection_all_processes(const struct selection *selection)
{
    return tracker_processes(selection->tracker);
}
