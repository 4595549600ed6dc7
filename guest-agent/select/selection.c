#include "select/selection.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "select/cgroup.h"
#include "select/handle.h"
#include "select/matcher.h"
#include "select/top.h"
#include "select/tracker.h"

enum {
    FIRST_RANKING_MS = 100,
    RANKING_MS = 1900, /* so that readings a second apart rank at every other one */
    CGROUP_LISTING_MS = 450,
    DEPARTED_MS = 2000,
    /* The notice of an exec comes before the new command line, and a new title comes with none. */
    SECOND_LOOK_MS = 3,
    SECOND_LOOKS_FOR_MS = 45,
};

struct target {
    struct selection_target about;
    struct matcher matcher;
    struct cgroup *cgroup;  /* or NULL */
    struct map members;     /* from pids to `struct process` */
    struct map departed[2]; /* sets of pids: those that ended lately, and before that */
};

struct selection {
    VEC(struct target) targets;
    struct tracker *tracker;
    const struct selection_listener *listener;
    void *context;
    bool started;
    uv_timer_t *timer;          /* for the start, and then for second looks */
    int_vec unsettled;          /* pids that are due a second look */
    size_t first_place, places; /* the targets of --top */
    struct top_meter meter;
    unsigned rankings;
    int inotify_fd;
    uv_poll_t *inotify_poll;
    uint64_t listed_ns, departed_ns;
};

#define TELL(selection, event, ...)                                                                          \
    ((selection)->listener->event ? (selection)->listener->event((selection)->context, ##__VA_ARGS__)        \
                                  : (void)0)

static size_t index_of(const struct selection *selection, const struct target *target)
{
    return (size_t)(target - selection->targets.items);
}

static bool is_member(const struct target *target, const struct process *process)
{
    return process && map_get(&target->members, (uint64_t)process->pid);
}

static void join(struct selection *selection, struct target *target, struct process *process,
                 const struct process *parent)
{
    map_put(&target->members, (uint64_t)process->pid, process);
    target->about.matched = true;
    TELL(selection, joined, index_of(selection, target), process, parent);
}

static void leave(struct selection *selection, struct target *target, struct process *process)
{
    map_remove(&target->members, (uint64_t)process->pid);
    TELL(selection, left, index_of(selection, target), process);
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
        leave(selection, target, *process);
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

static void judge(struct selection *selection, struct target *target, struct process *process)
{
    bool member = is_member(target, process);
    if ((member && target->about.inherits) || accepts(target, process) == member)
        return;
    if (member)
        leave(selection, target, process);
    else
        join(selection, target, process, NULL);
}

static void judge_all(struct selection *selection, struct target *target)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(tracker_processes(selection->tracker), &cursor));)
        judge(selection, target, entry->value);
}

static struct process *find_process(const struct selection *selection, pid_t pid)
{
    return map_get(tracker_processes(selection->tracker), (uint64_t)pid);
}

static void on_second_look(uv_timer_t *timer)
{
    struct selection *selection = timer->data;
    tracker_sync(selection->tracker);
    uint64_t now = clock_monotonic_ns(), youngest_ms = SECOND_LOOKS_FOR_MS;
    size_t kept = 0;
    VEC_EACH(pid, &selection->unsettled) {
        struct process *process = find_process(selection, *pid);
        if (!process || process->leader_exited)
            continue;
        VEC_EACH(target, &selection->targets)
            if (!target->cgroup)
                judge(selection, target, process);
        uint64_t age_ms = quantity_rise(process->changed_ns, now) / NS_PER_MS;
        youngest_ms = MIN(youngest_ms, age_ms);
        if (age_ms < SECOND_LOOKS_FOR_MS)
            selection->unsettled.items[kept++] = *pid;
    }
    selection->unsettled.count = kept;
    if (kept > 0)
        handle_fire_within(timer, on_second_look, MAX(youngest_ms, SECOND_LOOK_MS));
}

static void look_again(struct selection *selection, const struct process *process)
{
    bool wanted = false;
    VEC_EACH(target, &selection->targets)
        wanted |= matcher_may_change(&target->matcher, process) &&
                  !(target->about.inherits && is_member(target, process));
    const int_vec *pids = &selection->unsettled;
    if (!wanted || (pids->count > 0 && pids->items[pids->count - 1] == process->pid))
        return;
    VEC_PUSH(&selection->unsettled, process->pid);
    handle_fire_within(selection->timer, on_second_look, SECOND_LOOK_MS);
}

static void on_started(void *context, struct process *process, const struct process *parent)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets) {
        map_remove(&target->departed[0], (uint64_t)process->pid);
        map_remove(&target->departed[1], (uint64_t)process->pid);
        if (!selection->started)
            continue;
        if (target->about.inherits && is_member(target, parent))
            join(selection, target, process, parent);
        else if (!target->cgroup || process->born_slack_ns)
            judge(selection, target, process);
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
        judge(selection, target, process);
    look_again(selection, process);
}

static void on_detached(void *context, struct process *process, bool surely)
{
    struct selection *selection = context;
    VEC_EACH(target, &selection->targets)
        if (is_member(target, process))
            TELL(selection, detached, index_of(selection, target), process, surely);
}

static void forget_departed(struct selection *selection)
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

static void on_ended(void *context, struct process *process)
{
    struct selection *selection = context;
    forget_departed(selection);
    VEC_EACH(target, &selection->targets) {
        matcher_forget_pid(&target->matcher, process->pid);
        if (is_member(target, process)) {
            map_put(&target->departed[0], (uint64_t)process->pid, target);
            leave(selection, target, process);
        }
    }
}

static void list_cgroup(struct selection *selection, struct target *target)
{
    int_vec pids = {0};
    struct map inside = {0};
    cgroup_list(target->cgroup, &pids);
    tracker_sync(selection->tracker);
    VEC_EACH(pid, &pids) {
        struct process *process = find_process(selection, *pid);
        if (process && !is_member(target, process))
            join(selection, target, process, NULL);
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

static void follow_cgroups(struct selection *selection, bool list_all)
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
            target->about.matched |= cgroup->fd >= 0;
            target->about.everything = cgroup->is_root;
            target->about.cgroup_fd = cgroup->hierarchy && cgroup->hierarchy->counts ? cgroup->fd : -1;
            TELL(selection, replaced, index_of(selection, target));
        }
        if (replaced || list_all)
            list_cgroup(selection, target);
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
        follow_cgroups(selection, false);
}

static void on_scanned(void *context)
{
    struct selection *selection = context;
    forget_departed(selection);
    VEC_EACH(target, &selection->targets)
        if (selection->started && target->about.kind == TARGET_MATCH)
            judge_all(selection, target);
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

static const struct tracker_listener tracker_listener = {on_started, on_changed,    on_detached, on_ended,
                                                         on_scanned, on_cpu_online, on_overrun};

static void rank(struct selection *selection)
{
    struct target *targets = selection->targets.items + selection->first_place;
    char names[WATCH_TOP_MAX][PROCESS_NAME_SIZE];
    for (size_t i = 0; i < selection->places; i++)
        memcpy(names[i], targets[i].about.name, PROCESS_NAME_SIZE);
    top_load_vec loads = {0};
    uint64_t span_ns = top_meter_measure(&selection->meter, tracker_processes(selection->tracker), &loads);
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
        target->about.generation = selection->rankings;
        TELL(selection, replaced, index_of(selection, target));
        judge_all(selection, target);
    }
    selection->rankings++;
}

static void on_start(uv_timer_t *timer)
{
    struct selection *selection = timer->data;
    tracker_sync(selection->tracker);
    selection->started = true;
    VEC_EACH(target, &selection->targets)
        if (!target->cgroup)
            judge_all(selection, target);
    follow_cgroups(selection, true);
    if (selection->places > 0)
        rank(selection);
    TELL(selection, ready);
}

static int add_target(struct selection *selection, const struct watch *watch, size_t index,
                      struct error *error)
{
    const struct selector *selector = &watch->selectors.items[index];
    bool is_cgroup = selector->kind == TARGET_CGROUP || selector->kind == TARGET_UNIT;
    bool is_top = selector->kind == TARGET_TOP, is_all = selector->kind == TARGET_ALL;
    struct target *target = VEC_ADD(&selection->targets);
    target->about =
        (struct selection_target){.selector = (uint32_t)index,
                                  .kind = selector->kind,
                                  .vacant = is_top,
                                  .inherits = is_cgroup || is_all || (!is_top && !watch->no_inherit),
                                  .everything = is_all,
                                  .cgroup_fd = -1};
    if (is_top && selection->places++ == 0)
        selection->first_place = index_of(selection, target);
    if (!is_cgroup)
        return matcher_init(&target->matcher, selector, error);
    if (selection->inotify_fd < 0)
        selection->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    target->matcher.kind = selector->kind;
    target->cgroup = NEW(struct cgroup);
    return cgroup_init(target->cgroup, selector, "/proc/self/mounts", error);
}

struct selection *selection_create(uv_loop_t *loop, const struct watch *watch,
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
            result = add_target(selection, watch, i, error);
    if (result < 0) {
        selection_destroy(selection);
        return NULL;
    }
    selection->tracker = tracker_subscribe(loop, &tracker_listener, selection);
    VEC_EACH(target, &selection->targets)
        matcher_keep_pids(&target->matcher, tracker_processes(selection->tracker));
    if (selection->inotify_fd >= 0)
        selection->inotify_poll = handle_create_poll(loop, selection->inotify_fd, on_inotify, selection);
    if (selection->places > 0) {
        top_load_vec unwanted = {0};
        top_meter_measure(&selection->meter, tracker_processes(selection->tracker), &unwanted);
        VEC_FREE(&unwanted);
    }
    selection->timer = handle_create_timer(loop, selection);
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
    handle_destroy(selection->timer);
    handle_destroy(selection->inotify_poll);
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
    VEC_FREE(&selection->unsettled);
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
        follow_cgroups(selection, true);
    /* The first ranking rests on a short look, so the second comes early. */
    uint64_t period_ms = selection->rankings == 1 ? RANKING_MS / 2 : RANKING_MS;
    if (selection->places > 0 && now >= selection->meter.measured_ns + period_ms * NS_PER_MS)
        rank(selection);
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
