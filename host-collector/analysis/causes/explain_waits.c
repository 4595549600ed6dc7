/* The causes of a service that sleeps with work in hand, and what its requests say of its own work. */
#include "analysis/causes/explain.h"
#include "analysis/causes/service_waits.h"
#include "analysis/derived.h"
#include "base/text.h"

/* A function or an activity stands out with this share of the samples, and its caller with this one. */
#define LEAST_SHARE_OF_FUNCTION 0.4
#define LEAST_SHARE_OF_CALLER 0.6
#define LEAST_SHOWN_REQUESTS 0.05

/* NULL unless one stands out. Its samples in `other_role` count too, unless that is 0. */
static const char *find_function(const struct target_snapshot *target, size_t role, size_t other_role,
                                 double least_share)
{
    const char *best = NULL;
    double all = 0, most = 0;
    VEC_EACH(row, &target->functions) {
        double ns = (double)quantity_or_zero(row->figures[role]);
        all += ns;
        ns += other_role ? (double)quantity_or_zero(row->figures[other_role]) : 0;
        if (row->name[0] && ns > most) {
            best = row->name;
            most = ns;
        }
    }
    return most >= least_share * all ? best : NULL;
}

static bool is_telling(const char *function)
{
    return function && !text_equal(function, "main");
}

static void name_function(struct cause *cause, const struct target_snapshot *target, size_t role,
                          size_t callers_role)
{
    const char *function = find_function(target, role, 0, LEAST_SHARE_OF_CALLER);
    const char *caller = function ? find_function(target, callers_role, 0, LEAST_SHARE_OF_CALLER) : NULL;
    /* The samples may be spread over a function and those that it calls. */
    if (!function)
        function = find_function(target, role, callers_role, LEAST_SHARE_OF_CALLER);
    if (!is_telling(function))
        function = find_function(target, role, 0, LEAST_SHARE_OF_FUNCTION);
    if (!is_telling(function))
        return;
    TEXT_COPY(cause->function, function);
    TEXT_APPEND(cause->message, ", in %s", function);
    if (caller)
        TEXT_APPEND(cause->message, " (called from %s)", caller);
}

void cause_name_hot_function(struct cause *cause, const struct target_snapshot *target)
{
    name_function(cause, target, FUNCTION_RUNNING_NS, FUNCTION_RUNNERS_CALLER_NS);
}

void cause_cite_requests(struct cause *cause, const struct target_snapshot *target)
{
    double in_progress = derived_ratio(target->requests_ns, target->span_ns);
    double unread = derived_ratio(target->unread_ns, target->span_ns);
    if (in_progress + unread >= LEAST_SHOWN_REQUESTS)
        cause_add_evidence(cause, "on average it had ~%.1f requests in progress, and ~%.1f queued unread",
                           in_progress, unread);
}

static const char *holders_activity(const struct list_row *lock)
{
    static const char *const words[] = {[LOCK_RUNNING_NS] = "runs",
                                        [LOCK_DISK_NS] = "waits for a disk",
                                        [LOCK_TIMER_NS] = "sleeps on a timer",
                                        [LOCK_REPLY_NS] = "waits for another service",
                                        [LOCK_OTHER_LOCK_NS] = "waits for another lock"};
    for (size_t i = 1; i < ARRAY_COUNT(words); i++)
        if (derived_ratio(lock->figures[i], lock->amount) >= 0.5)
            return words[i];
    return "works";
}

static void name_holder(struct cause *cause, const struct target_snapshot *target,
                        const struct list_row *lock)
{
    const char *function = find_function(target, FUNCTION_HOLDING_NS, 0, LEAST_SHARE_OF_FUNCTION);
    cause_blame(cause, row_kind_name(ROW_THREAD), lock->name, lock->id);
    TEXT_APPEND(cause->message, ", whose holder, a thread named %s, %s%s%s meanwhile", lock->name,
                holders_activity(lock), function ? " in " : "", function ? function : "");
    if (derived_ratio(lock->figures[LOCK_OTHER_LOCK_NS], lock->amount) >= 0.5)
        TEXT_COPY(cause->advice, "look for a deadlock, or for locks that are taken inside one another");
    else
        TEXT_FORMAT(cause->advice, "move %s out of the lock, or split the lock",
                    function ? function : "that");
}

void explain_lock(struct cause *cause, struct subject subject)
{
    const struct target_snapshot *target = subject.target;
    const struct list_row *lock = target->locks.count ? target->locks.items : NULL;
    name_function(cause, target, FUNCTION_WAITING_NS, FUNCTION_WAITERS_CALLER_NS);
    cause_add_evidence(cause, "on average ~%.1f of its threads waited",
                       derived_ratio(cause->ns, target->span_ns));
    cause_cite_requests(cause, target);
    if (lock && lock->kind == ROW_THREAD) {
        name_holder(cause, target, lock);
        return;
    }
    cause_add_evidence(cause, "the holder cannot be known from outside%s",
                       lock && derived_ratio(lock->figures[LOCK_RUNNING_NS], lock->amount) < 0.5
                           ? ", and none of its threads was working for most of that time"
                           : "");
    TEXT_COPY(cause->advice,
              "ask the service who holds it; in a database, look for a transaction that is left "
              "open (PostgreSQL: pg_blocking_pids). For the whole stacks");
    cause_suggest(cause, subject, "profile", " --off-cpu --with-idle");
}

void explain_upstream(struct cause *cause, struct subject subject)
{
    const struct list_row *peer = service_main_peer(subject.target, cause->is_problem);
    cause_cite_requests(cause, subject.target);
    if (!peer || !peer->name[0])
        return;
    uint64_t port = quantity_or_zero(peer->figures[PEER_PORT]), samples = peer->figures[PEER_SAMPLES];
    cause->peer = (struct peer_address){quantity_or_zero(peer->figures[PEER_MAC]), (uint16_t)port};
    cause_blame(cause, row_kind_name(peer->kind), peer->name, peer->id);
    TEXT_FORMAT(cause->message, "waiting for %s to reply", peer->name);
    if (peer->kind == ROW_GUEST_PROCESS && port)
        TEXT_APPEND(cause->message, " on port %u", cause->peer.port);
    char age[TEXT_NUMBER_SIZE];
    if (quantity_or_zero(samples) && peer->figures[PEER_AGE_NS] != UNMEASURED)
        cause_add_evidence(cause, "the calls that were sampled had waited for %s on average",
                           text_duration(peer->figures[PEER_AGE_NS] / samples, age));
    if (cause->is_problem)
        TEXT_FORMAT(cause->advice, "find out why %s is slow to answer%s", peer->name,
                    peer->kind == ROW_ADDRESS ? ", on the machine that has that address" : "");
    else
        cause_add_evidence(cause, "the replies were quick, or held up no request that it had");
}
