#include "diagnose/outcome.h"

#include "base/text.h"

/* Reading the counter and taking interrupts add far less than this. */
#define EXCESS_PERCENT 5
/* Nothing can take from an exact count, but a counter that a hypervisor saves and restores may lose a few. */
#define SHORTFALL_PARTS 1000
/* An event may add the length of a queue in each cycle. */
#define MOST_IN_A_CYCLE 100
/* A load can also walk the page tables and start prefetches, and the flushes count on some CPUs. */
#define MOST_FOR_A_LOAD 1000
#define FASTEST_CLOCK_GHZ 20
/* The guest's clock may be coarse. */
#define CLOCK_SLACK_NS 10000000

static uint64_t times(uint64_t value, uint64_t factor)
{
    return value > QUANTITY_MAX / factor ? QUANTITY_MAX : value * factor;
}

static struct expected_count exactly(uint64_t count)
{
    return (struct expected_count){count - count / SHORTFALL_PARTS, count + count / 100 * EXCESS_PERCENT,
                                   count};
}

struct expected_count outcome_expected_count(enum event_kind kind, const struct trial *trial)
{
    uint64_t rounds = trial->rounds;
    uint64_t max_ticks = times(quantity_add(trial->running_ns, CLOCK_SLACK_NS), FASTEST_CLOCK_GHZ);
    switch (kind) {
    case KIND_INSTRUCTIONS:
        return exactly(times(rounds, 2));
    case KIND_BRANCHES:
        return exactly(rounds);
    case KIND_CYCLES: /* the widest CPUs run two rounds per cycle */
        return (struct expected_count){rounds / 8, max_ticks, UNMEASURED};
    case KIND_CLOCK: /* as slow as 25 MHz */
        return (struct expected_count){rounds / 2000, max_ticks, UNMEASURED};
    case KIND_BRANCH_MISSES: /* about half the branches, minus what a large predictor learns */
        return (struct expected_count){rounds / 100, times(rounds, 10), UNMEASURED};
    case KIND_CACHE: /* CPUs differ widely in what they count as a reference or a miss */
        return (struct expected_count){rounds / 500, times(rounds, MOST_FOR_A_LOAD), UNMEASURED};
    case KIND_NONZERO:
        return (struct expected_count){1, times(max_ticks, MOST_IN_A_CYCLE), UNMEASURED};
    default:
        return (struct expected_count){0, times(max_ticks, MOST_IN_A_CYCLE), UNMEASURED};
    }
}

enum outcome outcome_of_trial(enum event_kind kind, const struct trial *trial)
{
    if (trial->running_ns == 0)
        return OUTCOME_UNSCHEDULED;
    struct expected_count expected = outcome_expected_count(kind, trial);
    if (trial->count > expected.max)
        return OUTCOME_WRONG;
    if (expected.min == 0)
        return OUTCOME_UNCHECKED;
    bool dead = trial->count <= expected.min / 100;
    /*
     * It was multiplexed over an unknown part of the workload, so we can only detect a clearly dead counter.
     */
    if (trial->running_ns < trial->enabled_ns)
        return dead && trial->running_ns > trial->enabled_ns / 2 ? OUTCOME_DEAD : OUTCOME_UNCHECKED;
    if (dead)
        return OUTCOME_DEAD;
    return trial->count < expected.min ? OUTCOME_WRONG : OUTCOME_CORRECT;
}

enum outcome outcome_alone(const struct event_facts *event)
{
    switch (event->open) {
    case OPEN_OK:
        return event->kind == KIND_SOFTWARE ? OUTCOME_UNCHECKED
                                            : outcome_of_trial(event->kind, &event->alone);
    case OPEN_EACCES:
    case OPEN_EPERM:
    case OPEN_SIGSYS:
        return OUTCOME_DENIED;
    case OPEN_EBUSY:
        return OUTCOME_UNSCHEDULED;
    default:
        return OUTCOME_MISSING;
    }
}

enum outcome outcome_of_event(const struct event_facts *event)
{
    enum outcome alone = outcome_alone(event);
    if (!outcome_is_good(alone) || event->together.rounds == 0)
        return alone;
    enum outcome together = outcome_of_trial(event->kind, &event->together);
    return outcome_is_miscount(together) ? together : alone;
}

const struct event_facts *outcome_discredited_by(const struct machine_facts *machine,
                                                 const struct event_facts *event)
{
    enum outcome outcome = outcome_of_event(event);
    bool is_exact =
        outcome == OUTCOME_CORRECT && (event->kind == KIND_INSTRUCTIONS || event->kind == KIND_BRANCHES);
    static const char *const references[] = {"instructions", "cycles"};
    for (size_t i = 0; outcome_is_good(outcome) && !is_exact && i < ARRAY_COUNT(references); i++) {
        const struct event_facts *reference = machine_facts_event(machine, references[i]);
        if (outcome_is_miscount(outcome_alone(reference)))
            return reference;
    }
    return NULL;
}

bool outcome_is_good(enum outcome outcome)
{
    return outcome == OUTCOME_CORRECT || outcome == OUTCOME_UNCHECKED;
}

bool outcome_is_miscount(enum outcome outcome)
{
    return outcome == OUTCOME_DEAD || outcome == OUTCOME_WRONG;
}

enum event_status outcome_status(enum outcome outcome)
{
    static const enum event_status statuses[] = {[OUTCOME_CORRECT] = EVENT_COUNTED,
                                                 [OUTCOME_UNCHECKED] = EVENT_COUNTED,
                                                 [OUTCOME_DEAD] = EVENT_SUSPECT,
                                                 [OUTCOME_WRONG] = EVENT_SUSPECT,
                                                 [OUTCOME_UNSCHEDULED] = EVENT_NOT_COUNTED,
                                                 [OUTCOME_MISSING] = EVENT_NOT_SUPPORTED,
                                                 [OUTCOME_DENIED] = EVENT_DENIED};
    return statuses[outcome];
}

const char *holders_describe(const struct machine_facts *machine, char text[HOLDERS_TEXT_SIZE])
{
    text[0] = '\0';
    for (size_t i = 0; i < machine->holder_count; i++) {
        const struct holder *holder = &machine->holders[i];
        text_append(text, HOLDERS_TEXT_SIZE, "%s%s (pid %u, %u event%s)", i ? ", " : "", holder->name,
                    holder->pid, holder->events, holder->events == 1 ? "" : "s");
    }
    if (machine->holders_seen > (int64_t)machine->holder_count)
        text_append(text, HOLDERS_TEXT_SIZE, " and more");
    return text;
}
