#include "select/selection.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "io/loop.h"
#include "select/membership.h"

enum {
    FIRST_RANKING_MS = 100,
    RANKING_MS = 1900, /* so that readings a second apart rank at every other one */
    CGROUP_LISTING_MS = 450,
};

/* The notice of an exec comes before the new command line, and a new title comes with none. */
static const uint64_t look_pauses_ms[] = {1, 4, 15, 25, 250};

static void on_second_look(uv_timer_t *timer)
{
    struct selection *selection = timer->data;
    tracker_sync(selection->tracker);
    uint64_t now = uv_now(timer->loop), next_ms = UINT64_MAX;
    size_t kept = 0;
    VEC_EACH(look, &selection->looks) {
        struct process *process = members_find_process(selection, look->pid);
        if (!process || process->leader_exited || process->changed_ns != look->changed_ns)
            continue;
        if (look->due_ms <= now) {
            VEC_EACH(target, &selection->targets)
                if (!target->cgroup)
                    members_judge(selection, target, process);
            if (++look->taken == ARRAY_COUNT(look_pauses_ms))
                continue;
            look->due_ms = now + look_pauses_ms[look->taken];
        }
        next_ms = MIN(next_ms, look->due_ms);
        selection->looks.items[kept++] = *look;
    }
    selection->looks.count = kept;
    if (kept > 0)
        loop_timer_start_within(timer, on_second_look, next_ms - now);
}

static void look_again(struct selection *selection, const struct process *process)
{
    bool wanted = false;
    VEC_EACH(target, &selection->targets)
        wanted |= matcher_may_change(&target->matcher, process) &&
                  !(target->about.inherits && members_has(target, process));
    if (!wanted)
        return;
    uint64_t due_ms = uv_now(selection->timer->loop) + look_pauses_ms[0];
    VEC_PUSH(&selection->looks, ((struct look){process->pid, 0, process->changed_ns, due_ms}));
    loop_timer_start_within(selection->timer, on_second_look, look_pauses_ms[0]);
}

static void on_started(void *context, struct process *process, const struct process *parent)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets) {
        map_remove(&target->departed[0], (uint64_t)process->pid);
        map_remove(&target->departed[1], (uint64_t)process->pid);
        if (!selection->started)
            continue;
        if (target->about.inherits && members_has(target, parent))
            members_join(selection, target, process, parent);
        else if (!target->cgroup || process->born_slack_ns)
            members_judge(selection, target, process);
    }
    if (selection->started)
        look_again(selection, process);
}

static void on_changed(void *context, struct process *process)
{
    struct selection *selection = context;
    if (!selection->started)
        return;
    VEC_EACH(target, &selection->targets)
        members_judge(selection, target, process);
    look_again(selection, process);
}

static void on_recounted(void *context, const struct process *process, int32_t before)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (members_has(target, process))
            members_recount(target, before, process->threads);
}

static void on_detached(void *context, struct process *process, bool surely)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (members_has(target, process))
            TELL(selection, detached, members_target_index(selection, target), process, surely);
}

static void on_ended(void *context, struct process *process)
{
    struct selection *selection = context;
    members_forget_departed(selection);
    VEC_EACH(target, &selection->targets) {
        matcher_forget_pid(&target->matcher, process->pid);
        if (members_has(target, process)) {
            map_put(&target->departed[0], (uint64_t)process->pid, target);
            members_leave(selection, target, process);
        }
    }
}

static void on_inotify(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct selection *selection = poll->data;
    char ignored[4096];
    while (read(selection->inotify_fd, ignored, sizeof ignored) > 0)
        continue;
    if (selection->started)
        members_follow_cgroups(selection, false);
}

static void on_scanned(void *context)
{
    struct selection *selection = context;
    members_forget_departed(selection);
    VEC_EACH(target, &selection->targets)
        if (selection->started && target->about.kind == TARGET_MATCH)
            members_judge_all(selection, target);
}

static void on_cpu_online(void *context, int cpu)
{
    TELL((struct selection *)context, cpu_online, cpu);
}

static void on_overrun(void *context)
{
    struct selection *selection = context;
    if (selection->started)
        TELL(selection, overrun);
}

static const struct tracker_listener tracker_listener = {on_started, on_changed, on_recounted,  on_detached,
                                                         on_ended,   on_scanned, on_cpu_online, on_overrun};

static void on_start(uv_timer_t *timer)
{
    struct selection *selection = timer->data;
    tracker_sync(selection->tracker);
    selection->started = true;
    VEC_EACH(target, &selection->targets)
        if (!target->cgroup)
            members_judge_all(selection, target);
    members_follow_cgroups(selection, true);
    if (selection->places > 0)
        members_rank(selection);
    TELL(selection, ready);
}

static int add_target(struct selection *selection, const struct watch *watch, size_t index, bool must_inherit,
                      struct error *error)
{
    const struct selector *selector = &watch->selectors.items[index];
    bool is_cgroup = selector->kind == TARGET_CGROUP || selector->kind == TARGET_UNIT;
    bool is_top = selector->kind == TARGET_TOP, is_all = selector->kind == TARGET_ALL;
    struct target *target = VEC_ADD(&selection->targets);
    target->about = (struct selection_target){.selector = (uint32_t)index,
                                              .kind = selector->kind,
                                              .vacant = is_top,
                                              .inherits = must_inherit || is_cgroup || is_all ||
                                                          (!is_top && !watch->no_inherit),
                                              .everything = is_all,
                                              .cgroup_fd = -1};
    if (is_top && selection->places++ == 0)
        selection->first_place = members_target_index(selection, target);
    if (!is_cgroup)
        return matcher_init(&target->matcher, selector, error);
    if (selection->inotify_fd < 0)
        selection->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    target->matcher.kind = selector->kind;
    target->cgroup = NEW(struct cgroup);
    cgroup_init(target->cgroup, selector, "/proc/self/mounts");
    return 0;
}

struct selection *selection_create(uv_loop_t *loop, const struct watch *watch, bool must_inherit,
                                   const struct selection_listener *listener, void *context,
                                   struct error *error)
{
    static const struct selection_listener deaf;
    struct selection *selection = NEW(struct selection);
    *selection =
        (struct selection){.listener = listener ? listener : &deaf, .context = context, .inotify_fd = -1};
    int result = watch_check_targets(watch, error);
    for (size_t i = 0; result == 0 && i < watch->selectors.count; i++)
        for (size_t left = selector_target_count(&watch->selectors.items[i]); result == 0 && left > 0; left--)
            result = add_target(selection, watch, i, must_inherit, error);
    if (result < 0) {
        selection_destroy(selection);
        return NULL;
    }
    selection->tracker = tracker_subscribe(loop, &tracker_listener, selection);
    VEC_EACH(target, &selection->targets) {
        matcher_keep_pids(&target->matcher, tracker_processes(selection->tracker), watch->pids_as_of_ns);
        if (target->about.kind == TARGET_COMMAND && target->matcher.pids.count > 0)
            tracker_follow(selection->tracker, target->matcher.pids.items[0]);
    }
    if (selection->inotify_fd >= 0)
        selection->inotify_poll =
            loop_poll_create(loop, selection->inotify_fd, UV_READABLE, on_inotify, selection);
    if (selection->places > 0) {
        top_load_vec unwanted = {0};
        top_meter_measure(&selection->meter, tracker_processes(selection->tracker), false, &unwanted);
        VEC_FREE(&unwanted);
    }
    selection->timer = loop_timer_create(loop, selection);
    uv_update_time(loop);
    uv_timer_start(selection->timer, on_start, selection->places > 0 ? FIRST_RANKING_MS : 0, 0);
    return selection;
}

void selection_destroy(struct selection *selection)
{
    if (!selection)
        return;
    if (selection->tracker)
        tracker_unsubscribe(selection->tracker, selection);
    loop_handle_destroy(selection->timer);
    loop_handle_destroy(selection->inotify_poll);
    if (selection->inotify_fd >= 0)
        close(selection->inotify_fd);
    VEC_EACH(target, &selection->targets) {
        matcher_deinit(&target->matcher);
        if (target->cgroup)
            cgroup_deinit(target->cgroup);
        free(target->cgroup);
        map_deinit(&target->members);
        map_deinit(&target->departed[0]);
        map_deinit(&target->departed[1]);
    }
    top_meter_deinit(&selection->meter);
    VEC_FREE(&selection->targets);
    VEC_FREE(&selection->looks);
    free(selection);
}

void selection_sync(struct selection *selection)
{
    tracker_sync(selection->tracker);
}

void selection_refresh(struct selection *selection)
{
    uint64_t now = clock_monotonic_ns();
    if (!selection->started)
        return;
    if (now >= selection->listed_ns + CGROUP_LISTING_MS * NS_PER_MS)
        members_follow_cgroups(selection, true);
    /* The first ranking rests on a short look, so the second comes early. */
    uint64_t period_ms = selection->rankings == 1 ? RANKING_MS / 2 : RANKING_MS;
    if (selection->places > 0 && now >= selection->meter.measured_ns + period_ms * NS_PER_MS)
        members_rank(selection);
}

size_t selection_target_count(const struct selection *selection)
{
    return selection->targets.count;
}

const struct selection_target *selection_target(const struct selection *selection, size_t target)
{
    return &selection->targets.items[target].about;
}

bool selection_contains(const struct selection *selection, size_t target, pid_t pid)
{
    const struct target *found = &selection->targets.items[target];
    return found->about.everything || map_get(&found->members, (uint64_t)pid) ||
           map_get(&found->departed[0], (uint64_t)pid) || map_get(&found->departed[1], (uint64_t)pid);
}

struct process *selection_next_member(const struct selection *selection, size_t target, size_t *cursor)
{
    struct map_entry *entry = map_next(&selection->targets.items[target].members, cursor);
    return entry ? entry->value : NULL;
}

bool selection_is_prompt(const struct selection *selection)
{
    return tracker_is_prompt(selection->tracker);
}

struct selection_census selection_take_census(struct selection *selection, size_t target)
{
    struct selection_census *census = &selection->targets.items[target].census, taken = *census;
    census->peak_processes = census->processes;
    census->peak_threads = census->threads;
    return taken;
}
