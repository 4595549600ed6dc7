#include "profile/aggregate/sleep_ledger.h"

enum {
    THREADS_MAX = 1 << 17,
    CLAIMS_MAX = 64,
};

/* A stack that was taken with certainty stands for no other sleeps, but gets a site's time if no other stack
 * does. */
#define CERTAIN_SHARE 0.001

struct claim {
    uint32_t node;
    uint8_t site;
    double weight;
};

struct ledger_thread {
    struct sleeper last; /* its latest record */
    struct sleep_owner owner;
    uint32_t node; /* of the sleep that `last` started, or 0 */
    uint64_t divided_ns[SLEEP_SITES];
    VEC(struct claim) claims;
};

static void destroy_thread(struct ledger_thread *thread)
{
    VEC_FREE(&thread->claims);
    free(thread);
}

void sleep_ledger_deinit(struct sleep_ledger *ledger)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&ledger->threads, &cursor));)
        destroy_thread(entry->value);
    map_deinit(&ledger->threads);
}

static uint64_t growth(uint64_t before, uint64_t now)
{
    return now > before ? now - before : 0;
}

static void add_without_stack(struct sleep_ledger *ledger, const struct sleep_owner *owner, uint64_t ns)
{
    if (!ns)
        return;
    uint32_t names[ARRAY_COUNT(owner->names) + 1];
    memcpy(names, owner->names, sizeof owner->names);
    names[owner->name_count] = calltree_name(&ledger->counter->tree, FRAME_NOTE, "[not sampled]", 0, true);
    stack_counter_add(ledger->counter, &owner->targets, names, owner->name_count + 1, 0, ns);
    ledger->totals.estimated_ns += ns;
}

/* Divides what the site has gained, and drops its claims. */
static void settle_site(struct sleep_ledger *ledger, struct ledger_thread *thread, size_t site)
{
    uint64_t left = growth(thread->divided_ns[site], thread->last.sites[site].skipped_ns);
    thread->divided_ns[site] += left;
    double claimed = 0;
    size_t claims_left = 0, kept = 0;
    VEC_EACH(claim, &thread->claims) {
        claimed += claim->site == site ? claim->weight : 0;
        claims_left += claim->site == site;
    }
    double skipped = (double)left;
    VEC_EACH(claim, &thread->claims) {
        if (claim->site != site) {
            thread->claims.items[kept++] = *claim;
            continue;
        }
        uint64_t part = --claims_left ? MIN((uint64_t)(skipped * (claim->weight / claimed)), left) : left;
        stack_counter_add_weight(ledger->counter, &thread->owner.targets, claim->node, part);
        ledger->totals.estimated_ns += part;
        left -= part;
    }
    thread->claims.count = kept;
    add_without_stack(ledger, &thread->owner, left);
}

static void add_claim(struct sleep_ledger *ledger, struct ledger_thread *thread, struct claim added)
{
    size_t at_site = 0;
    VEC_EACH(claim, &thread->claims) {
        if (claim->site == added.site && claim->node == added.node) {
            claim->weight += added.weight;
            return;
        }
        at_site += claim->site == added.site;
    }
    if (at_site >= CLAIMS_MAX)
        settle_site(ledger, thread, added.site);
    VEC_PUSH(&thread->claims, added);
}

/* Accounts for what has happened between the thread's latest record and this one. */
static void advance(struct sleep_ledger *ledger, struct ledger_thread *thread, const struct sleeper *now)
{
    const struct sleeper *last = &thread->last;
    uint64_t sampled_ns = growth(last->sampled_ns, now->sampled_ns);
    bool starts_sleep = now->state == SLEEPER_ASLEEP;
    bool none_lost = now->sampled_sleeps == last->sampled_sleeps + starts_sleep;
    if (thread->node && none_lost) {
        stack_counter_add_weight(ledger->counter, &thread->owner.targets, thread->node, sampled_ns);
    } else {
        add_without_stack(ledger, &thread->owner, sampled_ns);
        sampled_ns = 0;
    }
    if (thread->node) {
        double weight = ((double)sampled_ns + 1) * ((double)MAX(last->one_in, 1U) - 1 + CERTAIN_SHARE);
        add_claim(ledger, thread, (struct claim){thread->node, last->site % SLEEP_SITES, weight});
    }
    ledger->totals.count += growth(last->sleeps, now->sleeps);
    ledger->totals.cpu_wait_ns += growth(last->waited_ns, now->waited_ns);
    for (size_t site = 0; site < SLEEP_SITES; site++)
        if (now->sites[site].tag != last->sites[site].tag)
            settle_site(ledger, thread, site);
    thread->last = *now;
}

static void settle_and_destroy(struct sleep_ledger *ledger, struct ledger_thread *thread)
{
    for (size_t site = 0; site < SLEEP_SITES; site++)
        settle_site(ledger, thread, site);
    destroy_thread(thread);
}

void sleep_ledger_add(struct sleep_ledger *ledger, const struct sleeper *sleeper,
                      const struct sleep_owner *owner, uint32_t node)
{
    struct ledger_thread *thread = map_get(&ledger->threads, sleeper->tid);
    if (thread && thread->last.since_ns != sleeper->since_ns) {
        settle_and_destroy(ledger, map_remove(&ledger->threads, sleeper->tid));
        thread = NULL;
    }
    if (!thread) {
        if (ledger->threads.count * ledger->counter->limit_divisor >= THREADS_MAX) {
            ledger->overflowed = true;
            return;
        }
        thread = NEW(struct ledger_thread);
        thread->owner = *owner;
        map_put(&ledger->threads, sleeper->tid, thread);
    }
    advance(ledger, thread, sleeper);
    if (sleeper->state == SLEEPER_ENDED) {
        settle_and_destroy(ledger, map_remove(&ledger->threads, sleeper->tid));
        return;
    }
    thread->owner = *owner;
    thread->node = node;
    ledger->totals.sampled++;
}

void sleep_ledger_finish(struct sleep_ledger *ledger)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&ledger->threads, &cursor));)
        settle_and_destroy(ledger, entry->value);
    map_deinit(&ledger->threads);
}
