#include "count/task_counting.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"

enum {
    /* A child that may have no counters is given this long to end by itself. */
    DOUBT_MS = 20,
    REATTACHES_MAX = 3,
    READ_FAILURES_MAX = 3,
    LONGEST_TICK_MS = 10,
    /* A process that ran in this many readings in a row is read without asking its clock first. */
    BUSY_READINGS = 4,
    RETRY_MS = 2000,
};

struct member {
    struct process *process;
    struct root *root;       /* NULL while it waits, or after a refusal */
    enum root_state refusal; /* or ROOT_ATTACHING */
    uint64_t since_ns;       /* from when it has gone uncounted; 0 if that does not matter */
    bool first, doubted;
    unsigned reattaches;
    struct row *row;
};

struct family {
    struct family_options options;
    struct map members; /* by pid */
    VEC(struct root *) roots;
    int_vec waiting;   /* pids; some may have left */
    uint64_t doubt_ns; /* when to settle the doubts, or 0 */
    uint64_t clean_ns; /* when it last had no root: whoever was there has inherited from none */
    uint64_t retried_ns;
    bool ever_open;
    bool never_began; /* the exec that was to start the counters dropped them */
    enum event_status refused;
    struct tally part, unwanted;
};

static struct member *find(const struct family *family, pid_t pid)
{
    return map_get(&family->members, (uint64_t)pid);
}

static struct member *next_member(const struct family *family, size_t *cursor)
{
    struct map_entry *entry = map_next(&family->members, cursor);
    return entry ? entry->value : NULL;
}

static struct tally *total_of(struct family *family)
{
    return family->options.total ? family->options.total : &family->unwanted;
}

struct family *family_create(const struct family_options *options)
{
    struct family *family = NEW(struct family);
    family->options = *options;
    family->clean_ns = clock_monotonic_ns();
    tally_init(&family->part, options->plan);
    tally_init(&family->unwanted, options->plan);
    return family;
}

void family_destroy(struct family *family)
{
    if (!family)
        return;
    VEC_EACH(root, &family->roots)
        root_destroy(*root);
    size_t cursor = 0;
    for (struct member *member; (member = next_member(family, &cursor));)
        free(member);
    map_deinit(&family->members);
    VEC_FREE(&family->roots);
    VEC_FREE(&family->waiting);
    tally_deinit(&family->part);
    tally_deinit(&family->unwanted);
    free(family);
}

/* The member whose process the root was opened on, while it is counted by it. */
static struct member *owner_of(const struct family *family, const struct root *root)
{
    struct member *member = find(family, root->pid);
    return member && member->root == root ? member : NULL;
}

static void collect_root(struct family *family, struct root *root)
{
    if (root->state != ROOT_OPEN)
        return;
    struct tally *total = total_of(family);
    tally_clear(&family->part);
    root->failures = root_collect(root, family->options.plan, &family->part) ? 0 : root->failures + 1;
    root->busy_readings = family->part.cpu_ns ? MIN(root->busy_readings + 1, BUSY_READINGS) : 0;
    tally_add(total, &family->part);
    struct member *owner = owner_of(family, root);
    if (owner && owner->row)
        tally_add(&owner->row->tally, &family->part);
    if (root_has_suspects(root))
        total->cause = INCOMPLETE_ATTACH_RACE;
    if (root->failures > 0)
        total->cause = INCOMPLETE_READ_FAILED;
}

static void drop_root(struct family *family, struct root *root)
{
    for (size_t i = family->roots.count; i > 0; i--) {
        if (family->roots.items[i - 1] == root) {
            VEC_REMOVE(&family->roots, i - 1);
            break;
        }
    }
    root_destroy(root);
}

static void enqueue(struct family *family, struct member *member, uint64_t since_ns)
{
    member->root = NULL;
    member->refusal = ROOT_ATTACHING;
    member->doubted = false;
    member->since_ns = since_ns;
    VEC_PUSH(&family->waiting, member->process->pid);
}

static void reattach(struct family *family, struct root *root)
{
    collect_root(family, root);
    uint64_t now = clock_monotonic_ns();
    size_t cursor = 0;
    for (struct member *member; (member = next_member(family, &cursor));) {
        if (member->root == root) {
            member->reattaches++;
            member->first = false;
            enqueue(family, member, now);
        }
    }
    drop_root(family, root);
}

static void release_root(struct family *family, struct member *member)
{
    struct root *root = member->root;
    if (!root)
        return;
    root->stirred = true;
    bool unused = --root->members == 0 && !root->kept;
    if (unused)
        collect_root(family, root);
    member->root = NULL;
    if (unused)
        drop_root(family, root);
}

static void cover(struct family *family, struct member *member, struct root *root, bool doubted)
{
    member->root = root;
    root->members++;
    root->stirred = true;
    member->doubted = doubted;
    if (!doubted)
        return;
    total_of(family)->cause = INCOMPLETE_ATTACH_RACE;
    if (!family->doubt_ns && member->reattaches < REATTACHES_MAX)
        family->doubt_ns = clock_monotonic_ns() + DOUBT_MS * NS_PER_MS;
}

static enum inheritance inheritance_from(const struct family *family, const struct member *parent,
                                         const struct process *child)
{
    if (!parent || !parent->root)
        return NOT_INHERITED;
    if (owner_of(family, parent->root) == parent)
        return root_inheritance(parent->root, child);
    return parent->doubted ? PERHAPS_INHERITED : INHERITED;
}

void family_join(struct family *family, struct process *process, const struct process *parent,
                 uint64_t since_ns)
{
    bool inherits = family->options.reach == REACH_CHILDREN;
    const struct member *maker = inherits && parent ? find(family, parent->pid) : NULL;
    /* A stray may be the orphan of a member, with counters already. */
    if (inherits && !maker && process->stray_ns > family->clean_ns) {
        while (family->roots.count > 0)
            reattach(family, family->roots.items[family->roots.count - 1]);
        family->clean_ns = clock_monotonic_ns();
    }
    struct member *member = NEW(struct member);
    *member = (struct member){
        .process = process, .first = since_ns == 0 && !parent, .reattaches = maker ? maker->reattaches : 0};
    map_put(&family->members, (uint64_t)process->pid, member);
    enum inheritance inheritance = inheritance_from(family, maker, process);
    if (!maker || inheritance == NOT_INHERITED)
        enqueue(family, member, since_ns);
    else
        cover(family, member, maker->root, inheritance == PERHAPS_INHERITED);
}

/* Charges the time that a member ran without counters, up to `until_ns`. */
static void charge_missed(struct family *family, struct member *member, uint64_t until_ns)
{
    if (!member->since_ns)
        return;
    /* The clock of a process that is running stands still until the scheduler's next tick. */
    uint64_t cpu_ns = process_cpu_ns(member->process);
    if (cpu_ns != UNMEASURED && !(member->root && member->root->asleep))
        cpu_ns += LONGEST_TICK_MS * NS_PER_MS;
    uint64_t missed_ns = MIN(quantity_rise(member->since_ns, until_ns), cpu_ns);
    total_of(family)->missed_ns += missed_ns;
    if (member->row)
        member->row->tally.missed_ns += missed_ns;
    member->since_ns = 0;
}

static void name_row(struct member *member)
{
    /* An ended process has only its comm left, of which the row may know the whole. */
    if (!member->process->gone || strlen(member->process->comm) < PROCESS_COMM_LENGTH_MAX ||
        !text_after(member->row->name, member->process->comm))
        TEXT_COPY(member->row->name, process_name(member->process));
}

void family_leave(struct family *family, struct process *process)
{
    struct member *member = find(family, process->pid);
    if (!member)
        return;
    /* One that lives on would take shared counters with it, and a half-open root needs its process. */
    struct root *root = member->root;
    if (root && (root->members > 1 || root->kept) &&
        (!process->gone || (root->state == ROOT_ATTACHING && root->pid == process->pid)))
        reattach(family, root);
    charge_missed(family, member, process->leader_exited ? process->changed_ns : clock_monotonic_ns());
    release_root(family, member);
    if (member->row) {
        member->row->ended = true;
        /* One that leaves alive has taken a name that is not this target's. */
        if (process->gone)
            name_row(member);
    }
    map_remove(&family->members, (uint64_t)process->pid);
    free(member);
}

void family_detach(struct family *family, struct process *process, bool surely)
{
    struct member *member = find(family, process->pid);
    if (!member || (!member->root && member->refusal == ROOT_ATTACHING))
        return;
    struct root *root = member->root;
    bool own = root && owner_of(family, root) == member;
    if (own && process->changed_ns < root->began_ns)
        return;
    if (own && root->placement.from_exec && !family->options.prompt) {
        collect_root(family, root);
        family->never_began = total_of(family)->cpu_ns < NS_PER_MS;
        family->ever_open = !family->never_began;
    }
    member->first = false;
    if (root && (!surely || (own && (root->state != ROOT_OPEN || process->changed_ns < root->opened_ns)))) {
        reattach(family, root);
    } else {
        release_root(family, member);
        enqueue(family, member, 0);
    }
    member->since_ns = process->changed_ns;
    total_of(family)->cause = INCOMPLETE_DETACHED;
}

void family_overrun(struct family *family)
{
    total_of(family)->cause = INCOMPLETE_MISSED;
}

/* Returns false if the deadline came first. */
static bool attach(struct family *family, struct member *member, uint64_t deadline_ns)
{
    const struct family_options *options = &family->options;
    if (!member->root && !options->total && !member->row && *options->rows->room == 0) {
        options->rows->full = true;
        member->refusal = ROOT_NO_ROOM;
        return true;
    }
    if (!member->root) {
        cover(family, member,
              root_create(member->process->pid, options->reach, member->first && options->from_exec), false);
        VEC_PUSH(&family->roots, member->root);
    }
    struct root *root = member->root;
    root_attach(root, options->plan, member->process, deadline_ns);
    if (root->state == ROOT_ATTACHING)
        return false;
    if (root->state == ROOT_OPEN) {
        family->ever_open = true;
        root->kept = member->first && options->keep_roots;
        if (options->rows && !member->row)
            member->row = rows_add(options->rows, options->plan, member->process);
        charge_missed(family, member, root->opened_ns);
        return true;
    }
    enum root_state refusal = root->state;
    uint64_t since_ns = member->since_ns;
    if (root->members > 1)
        reattach(family, root);
    else
        release_root(family, member);
    member->refusal = refusal;
    member->since_ns = since_ns;
    if (refusal == ROOT_DENIED || refusal == ROOT_NO_ROOM)
        total_of(family)->cause = refusal == ROOT_DENIED ? INCOMPLETE_DENIED : INCOMPLETE_LIMIT;
    return true;
}

static void settle_doubts(struct family *family)
{
    family->doubt_ns = 0;
    size_t cursor = 0;
    for (struct member *member; (member = next_member(family, &cursor));) {
        if (!member->doubted || member->reattaches >= REATTACHES_MAX)
            continue;
        if (member->root->state == ROOT_OPEN)
            reattach(family, member->root);
        else
            family->doubt_ns = clock_monotonic_ns() + DOUBT_MS * NS_PER_MS;
    }
}

uint64_t family_work(struct family *family, uint64_t deadline_ns)
{
    if (family->doubt_ns && clock_monotonic_ns() >= family->doubt_ns)
        settle_doubts(family);
    size_t done = 0;
    for (; done < family->waiting.count && clock_monotonic_ns() < deadline_ns; done++) {
        struct member *member = find(family, family->waiting.items[done]);
        if (!member || member->refusal != ROOT_ATTACHING)
            continue;
        bool due = !member->root ||
                   (member->root->state == ROOT_ATTACHING && member->root->pid == member->process->pid);
        if (due && !attach(family, member, deadline_ns))
            break;
    }
    family->waiting.count -= done;
    if (family->waiting.count == 0)
        return family->doubt_ns ? family->doubt_ns : FAMILY_IDLE;
    memmove(family->waiting.items, family->waiting.items + done, family->waiting.count * sizeof(int));
    return 0;
}

/* One look at a process's CPU clock saves reading each of its threads. */
static bool may_have_run(struct family *family, struct root *root)
{
    const struct family_options *options = &family->options;
    const struct member *owner = owner_of(family, root);
    uint64_t before = root->cpu_before_ns;
    bool alone = owner && root->members == 1 && (options->prompt || options->reach == REACH_THREADS);
    bool worth_asking = alone && !options->plan->clocks_lag && root->busy_readings < BUSY_READINGS;
    root->cpu_before_ns = worth_asking ? process_cpu_ns(owner->process) : UNMEASURED;
    bool stirred = root->stirred || root->failures > 0 || root->suspects.count > 0;
    root->stirred = false;
    if (stirred || before == UNMEASURED || before != root->cpu_before_ns)
        return true;
    root->busy_readings = 0;
    return false;
}

static void report_uncounted(struct family *family)
{
    struct tally *total = total_of(family);
    uint64_t now = clock_monotonic_ns();
    bool retry = now >= family->retried_ns + RETRY_MS * NS_PER_MS;
    family->retried_ns = retry ? now : family->retried_ns;
    size_t denied = 0, no_room = 0, failed = 0, cursor = 0;
    for (struct member *member; (member = next_member(family, &cursor));) {
        if (member->doubted)
            total->cause = INCOMPLETE_ATTACH_RACE;
        denied += member->refusal == ROOT_DENIED;
        failed += member->refusal == ROOT_FAILED;
        no_room += member->refusal == ROOT_NO_ROOM || (member->root && member->root->partial);
        if (retry && (member->refusal == ROOT_NO_ROOM || member->refusal == ROOT_FAILED))
            enqueue(family, member, now);
    }
    if (failed)
        total->cause = INCOMPLETE_OTHER;
    if (denied) {
        total->cause = INCOMPLETE_DENIED;
        TEXT_COPY(total->note, "processes of other users, and setuid ones, are not counted: that needs root");
    }
    if (no_room) {
        total->cause = INCOMPLETE_LIMIT;
        TEXT_FORMAT(
            total->note,
            "some threads are not counted: each needs a descriptor for each event, and the agent has %d "
            "for counters; raise its hard limit on open files, count fewer events, or use --unit or --cgroup",
            family->options.plan->descriptor_limit);
    }
    family->refused = denied ? EVENT_DENIED : no_room || failed ? EVENT_NOT_COUNTED : EVENT_COUNTED;
}

void family_collect(struct family *family)
{
    for (size_t i = family->roots.count; i > 0; i--) {
        struct root *root = family->roots.items[i - 1];
        if (root->state == ROOT_OPEN && may_have_run(family, root))
            collect_root(family, root);
        /* A task that inherited half a group blocks its reading for as long as it lives. */
        if (root->failures >= READ_FAILURES_MAX)
            reattach(family, root);
    }
    size_t cursor = 0;
    for (struct member *member; family->options.rows && (member = next_member(family, &cursor));)
        if (member->row)
            name_row(member);
    report_uncounted(family);
}

enum event_status family_status(const struct family *family)
{
    if (family->ever_open)
        return EVENT_COUNTED;
    return family->never_began ? EVENT_DENIED : family->refused;
}
