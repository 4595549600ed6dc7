#include "store/history_choice.h"

#include "base/clock.h"

/* Just under 8 s, so that ticks of a second make it 8. With the commit, a crash loses under 10 s. */
#define PERIOD_NS (7500 * NS_PER_MS)

/* The samples at edges: so many at once, and then one in each period; for one VM, and for all together. */
#define VM_EDGE_PERIOD_NS (120 * NS_PER_SECOND)
#define EDGE_PERIOD_NS (30 * NS_PER_SECOND)

enum {
    VM_EDGE_BURST = 30,
    EDGE_BURST = 120,
    /* What a guest's readings may cost, in bytes, roughly. Beyond that, they are kept less often. */
    GUEST_BYTES_PER_SECOND = 400,
    GUEST_BURST_BYTES = 256 << 10,
    TARGET_BYTES = 80,
    ROW_BYTES = 24,
};

struct chosen_vm {
    uint64_t problems; /* a bit for each cause */
    uint64_t edge_debt_ns, guest_debt_ns;
    struct map known; /* the hashes of the rows and names of the last reading that was kept */
    bool is_present;
};

static uint64_t key_of(const struct vm_identity *vm)
{
    return map_hash(MAP_HASH_START, vm->id, strlen(vm->id));
}

static struct chosen_vm *vm_of(struct map *vms, const struct vm_identity *identity)
{
    struct chosen_vm *vm = map_get(vms, key_of(identity));
    if (!vm)
        map_put(vms, key_of(identity), vm = NEW(struct chosen_vm));
    return vm;
}

static void forget_absent(struct history_choice *choice)
{
    struct map present = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&choice->vms, &cursor));) {
        struct chosen_vm *vm = entry->value;
        if (vm->is_present) {
            vm->is_present = false;
            map_put(&present, entry->key, vm);
        } else {
            map_deinit(&vm->known);
            free(vm);
        }
    }
    map_deinit(&choice->vms);
    choice->vms = present;
}

void history_choice_deinit(struct history_choice *choice)
{
    forget_absent(choice);
    VEC_FREE(&choice->sample.vms);
    sample_copy_deinit(&choice->previous);
}

/* A debt is the time by which it will have been paid off. */
static bool can_borrow(uint64_t debt_ns, uint64_t now_ns, uint64_t most_ns)
{
    return debt_ns <= now_ns + most_ns;
}

static void borrow(uint64_t *debt_ns, uint64_t now_ns, uint64_t ns)
{
    *debt_ns = MAX(*debt_ns, now_ns) + ns;
}

static uint64_t problems_of(const struct vm_snapshot *vm)
{
    uint64_t problems = 0;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        bool is_problem = delays_is_problem(&vm->delays, id);
        VEC_EACH(target, &vm->targets)
            is_problem = is_problem || delays_is_problem(&target->delays, id);
        problems |= (uint64_t)is_problem << id;
    }
    return problems;
}

/* Whether the sample that starts this interval is where a problem began or ended, and must still be kept. */
static bool starts_at_edge(struct history_choice *choice, const struct snapshot *interval)
{
    bool is_edge = false;
    VEC_EACH(span, &interval->vms) {
        struct chosen_vm *vm = vm_of(&choice->vms, &span->vm);
        uint64_t now_ns = span->elapsed_ns, before = vm->problems;
        vm->problems = problems_of(span);
        if (is_edge || vm->problems == before || !choice->has_previous ||
            !can_borrow(vm->edge_debt_ns, now_ns, VM_EDGE_BURST * VM_EDGE_PERIOD_NS) ||
            !can_borrow(choice->edge_debt_ns, now_ns, EDGE_BURST * EDGE_PERIOD_NS))
            continue;
        borrow(&vm->edge_debt_ns, now_ns, VM_EDGE_PERIOD_NS);
        borrow(&choice->edge_debt_ns, now_ns, EDGE_PERIOD_NS);
        is_edge = true;
    }
    return is_edge;
}

struct weighing {
    const struct map *before;
    struct map now;
    uint64_t bytes;
};

static void weigh(struct weighing *weighing, uint64_t hash, uint64_t bytes)
{
    weighing->bytes += map_get(weighing->before, hash) ? 0 : bytes;
    map_put(&weighing->now, hash, weighing);
}

/* A new name is stored twice: with the readings, and for SQL. */
static uint64_t weigh_name(struct weighing *weighing, uint64_t hash, const char *name)
{
    hash = map_hash(hash, name, strlen(name));
    weigh(weighing, hash, 2 * strlen(name));
    return hash;
}

static void weigh_lists(struct weighing *weighing, uint64_t owner, const struct list *lists, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        VEC_EACH(row, &lists[i]) {
            uint64_t hash = weigh_name(weighing, owner + i + row->id, row->name);
            weigh(weighing, map_hash(hash, row->figures, sizeof row->figures), ROW_BYTES);
        }
    }
}

static bool can_keep_reading(struct chosen_vm *vm, const struct guest_reading *guest, uint64_t now_ns)
{
    const uint64_t ns_per_byte = NS_PER_SECOND / GUEST_BYTES_PER_SECOND;
    if (!can_borrow(vm->guest_debt_ns, now_ns, GUEST_BURST_BYTES * ns_per_byte))
        return false;
    struct weighing weighing = {&vm->known, .bytes = guest->targets.count * TARGET_BYTES};
    weigh_lists(&weighing, MAP_HASH_START, guest->lists, GUEST_LIST_COUNT);
    VEC_EACH(target, &guest->targets) {
        uint64_t hash = weigh_name(&weighing, MAP_HASH_START + target->generation, target->name);
        weigh_name(&weighing, hash, target->note);
        weigh_name(&weighing, hash, target->method_reason);
        weigh_lists(&weighing, hash, target->lists, TARGET_LIST_COUNT);
    }
    map_deinit(&vm->known);
    vm->known = weighing.now;
    borrow(&vm->guest_debt_ns, now_ns, weighing.bytes * ns_per_byte);
    return true;
}

static const struct sample *part_to_keep(struct history_choice *choice, const struct sample *sample)
{
    choice->has_kept = true;
    choice->kept_ns = choice->sample.elapsed_ns = sample->elapsed_ns;
    choice->sample.wall_ns = sample->wall_ns;
    choice->sample.vms.count = 0;
    VEC_EACH(each, &sample->vms) {
        struct vm_sample kept = *each;
        struct chosen_vm *vm = vm_of(&choice->vms, &each->vm);
        vm->is_present = true;
        if (kept.guest && !can_keep_reading(vm, kept.guest, sample->elapsed_ns))
            kept.guest = NULL;
        VEC_PUSH(&choice->sample.vms, kept);
    }
    forget_absent(choice);
    return &choice->sample;
}

void history_choose(struct history_choice *choice, const struct sample *sample,
                    const struct snapshot *interval, bool is_last, history_keep *keep, void *context)
{
    if (starts_at_edge(choice, interval))
        keep(context, part_to_keep(choice, &choice->previous.sample), false);
    choice->has_previous = choice->has_kept && !is_last && sample->elapsed_ns < choice->kept_ns + PERIOD_NS;
    if (choice->has_previous)
        sample_copy_keep(&choice->previous, sample);
    else
        keep(context, part_to_keep(choice, sample), is_last);
}
