#include "analysis/merge/episodes.h"

#include "analysis/merge/totals.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"

/* An episode must cost this much, so that the odd slow interval of a healthy VM is none. */
#define LEAST_COST_NS (250 * NS_PER_MS)
/* It must pass the threshold by this factor, so that a share that hovers around the threshold makes none. */
#define CLEAR_MARGIN 1.25
/* It goes on through a lull of up to this length. */
#define LULL_NS (NS_PER_SECOND / 2)
#define WHOLE_RUN_SHARE 0.9

/* One cause of one target, or of the VM together with all its targets. */
struct open_episode {
    enum cause_id id;
    char target[TARGET_NAME_SIZE];
    struct totals totals;
    uint64_t wall_offset_ns; /* the wall clock less the time since the run began */
    /* Since the run began. The second pair is when the host saw it, which is exact even if the guest is late.
     */
    uint64_t from_ns, to_ns, host_from_ns, host_to_ns;
    bool awaits_guest; /* whose next reading will cover the intervals that had none */
};

struct vm_episodes {
    VEC(struct open_episode *) open;
    episode_vec closed;
    bool is_finished;
};

struct episodes {
    struct map by_vm;
};

struct episodes *episodes_create(void)
{
    return NEW(struct episodes);
}

static void destroy_open(struct open_episode *open)
{
    totals_deinit(&open->totals);
    free(open);
}

void episodes_destroy(struct episodes *episodes)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&episodes->by_vm, &cursor));) {
        struct vm_episodes *vm = entry->value;
        VEC_EACH(open, &vm->open)
            destroy_open(*open);
        VEC_FREE(&vm->open);
        VEC_FREE(&vm->closed);
        free(vm);
    }
    map_deinit(&episodes->by_vm);
    free(episodes);
}

static struct vm_episodes *episodes_of(struct episodes *episodes, const struct vm_identity *identity)
{
    uint64_t key = map_hash(MAP_HASH_START, identity->id, strlen(identity->id));
    struct vm_episodes *vm = map_get(&episodes->by_vm, key);
    if (!vm)
        map_put(&episodes->by_vm, key, vm = NEW(struct vm_episodes));
    return vm;
}

static void keep(episode_vec *closed, const struct open_episode *open, const struct vm_snapshot *total,
                 const struct target_snapshot *target)
{
    uint64_t ns = (target ? &target->delays : &total->delays)->ns[open->id];
    struct episode *least = NULL, episode;
    VEC_EACH(known, closed)
        least = !least || known->cause.ns < least->cause.ns ? known : least;
    bool is_full = least && closed->count == EPISODES_MAX;
    if (ns < LEAST_COST_NS || (is_full && ns <= least->cause.ns) ||
        !answer_find_problem(&episode.cause, open->id, total, target))
        return;
    if (episode.cause.share < CLEAR_MARGIN * cause_table[open->id].problem.share)
        return;
    uint64_t from_ns = open->host_to_ns ? open->host_from_ns : open->from_ns;
    episode.span_ns = (open->host_to_ns ? open->host_to_ns : open->to_ns) - from_ns;
    episode.from_ns = open->wall_offset_ns + from_ns;
    episode.to_ns = episode.from_ns + episode.span_ns;
    TEXT_COPY(episode.target, target ? target->name : "");
    *(is_full ? least : VEC_ADD(closed)) = episode;
}

/* Frees it. */
static void close_episode(struct vm_episodes *vm, struct open_episode *open)
{
    struct vm_snapshot total;
    totals_finish(&open->totals, &total);
    total.is_total = false; /* so that it may be short */
    if (!open->target[0])
        keep(&vm->closed, open, &total, NULL);
    VEC_EACH(target, &total.targets)
        if (target_is_worth_showing(&total, target))
            keep(&vm->closed, open, &total, target);
    vm_snapshot_deinit(&total);
    destroy_open(open);
}

static struct open_episode *find_or_open(struct vm_episodes *vm, enum cause_id id, const char *target,
                                         const struct vm_snapshot *interval, uint64_t span_ns)
{
    VEC_EACH(open, &vm->open)
        if ((*open)->id == id && text_equal((*open)->target, target))
            return *open;
    struct open_episode *open = NEW(struct open_episode);
    open->id = id;
    TEXT_COPY(open->target, target);
    open->wall_offset_ns = interval->wall_ns - interval->elapsed_ns;
    open->from_ns = quantity_rise(span_ns, interval->elapsed_ns);
    VEC_PUSH(&vm->open, open);
    return open;
}

/* Only what the cause's words need is added up. */
static void add_interval(struct open_episode *open, const struct vm_snapshot *interval,
                         const struct target_snapshot *only)
{
    struct vm_snapshot part = *interval;
    part.has_exits &= open->id == CAUSE_exits;
    part.host.events.count = part.host.by_vcpu.count = 0;
    part.targets.items = only ? (struct target_snapshot *)only : interval->targets.items;
    part.targets.count = only ? 1 : interval->targets.count;
    VEC_UNSHARE(&part.targets);
    VEC_EACH(copy, &part.targets)
        copy->events.count = copy->by_process.count = copy->by_thread.count = 0;
    totals_add(&open->totals, &part);
    VEC_FREE(&part.targets);
    open->to_ns = interval->elapsed_ns;
}

static void follow_vm_cause(struct vm_episodes *vm, enum cause_id id, const struct vm_snapshot *interval)
{
    bool by_host = delays_is_problem(&interval->delays, id), by_guest = false;
    VEC_EACH(target, &interval->targets)
        by_guest |= delays_is_problem(&target->delays, id);
    if (!by_host && !by_guest)
        return;
    struct open_episode *open = find_or_open(vm, id, "", interval, interval->span_ns);
    add_interval(open, interval, NULL);
    if (by_host && !open->host_to_ns)
        open->host_from_ns = quantity_rise(interval->span_ns, interval->elapsed_ns);
    open->host_to_ns = by_host ? interval->elapsed_ns : open->host_to_ns;
}

static bool is_late(const struct vm_snapshot *interval, const char *name)
{
    const struct target_snapshot *target =
        name[0] ? vm_snapshot_target(interval, name) : interval->targets.items;
    return interval->targets.count > 0 && target && target->incomplete == INCOMPLETE_AGENT_LATE;
}

static void add_vm(struct vm_episodes *vm, const struct vm_snapshot *interval)
{
    size_t kept = 0;
    VEC_EACH(each, &vm->open) {
        struct open_episode *open = *each;
        if (quantity_rise(open->to_ns + interval->span_ns, interval->elapsed_ns) > LULL_NS &&
            !open->awaits_guest)
            close_episode(vm, open);
        else
            vm->open.items[kept++] = open;
    }
    vm->open.count = kept;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        if (cause_table[id].is_of_vm)
            follow_vm_cause(vm, id, interval);
        VEC_EACH(target, &interval->targets)
            if (!cause_table[id].is_of_vm && delays_is_problem(&target->delays, id))
                add_interval(find_or_open(vm, id, target->name, interval, target->span_ns), interval, target);
    }
    VEC_EACH(open, &vm->open)
        (*open)->awaits_guest = is_late(interval, (*open)->target);
}

void episodes_add(struct episodes *episodes, const struct snapshot *interval)
{
    VEC_EACH(vm, &interval->vms)
        add_vm(episodes_of(episodes, &vm->vm), vm);
}

static int earliest_first(const void *left, const void *right)
{
    const struct episode *one = left, *other = right;
    if (one->from_ns != other->from_ns)
        return (one->from_ns > other->from_ns) - (one->from_ns < other->from_ns);
    return one->cause.id != other->cause.id ? (int)one->cause.id - (int)other->cause.id
                                            : strcmp(one->target, other->target);
}

/* A lull can cut a problem of the whole run into several episodes. */
static bool fills_run(const episode_vec *episodes, const struct episode *episode, uint64_t run_ns)
{
    double span_ns = 0;
    VEC_EACH(other, episodes)
        if (other->cause.id == episode->cause.id && text_equal(other->target, episode->target))
            span_ns += (double)other->span_ns;
    return span_ns >= WHOLE_RUN_SHARE * (double)run_ns;
}

const episode_vec *episodes_finish(struct episodes *episodes, const struct vm_snapshot *total)
{
    struct vm_episodes *vm = episodes_of(episodes, &total->vm);
    if (vm->is_finished)
        return &vm->closed;
    vm->is_finished = true;
    VEC_EACH(open, &vm->open)
        close_episode(vm, *open);
    vm->open.count = 0;
    episode_vec kept = {0};
    VEC_EACH(episode, &vm->closed)
        if (!fills_run(&vm->closed, episode, total->span_ns))
            VEC_PUSH(&kept, *episode);
    VEC_FREE(&vm->closed);
    vm->closed = kept;
    VEC_SORT(&vm->closed, earliest_first);
    return &vm->closed;
}
