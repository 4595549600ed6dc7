#include "analysis/causes/service_waits.h"

#include <math.h>

#include "analysis/derived.h"

/* A peer holds a target up if this share of the wait for it was of calls that were already slow. */
#define LEAST_SLOW_SHARE 0.25

static uint64_t held_up_ns(const struct list_row *peer)
{
    uint64_t held_ns = MIN(quantity_or_zero(peer->figures[PEER_HELD_NS]), peer->amount);
    return derived_ratio(peer->figures[PEER_SLOW_NS], held_ns) >= LEAST_SLOW_SHARE ? held_ns : 0;
}

const struct list_row *service_main_peer(const struct target_snapshot *target, bool only_holding_up)
{
    const struct list_row *main = NULL;
    uint64_t most_ns = 0;
    VEC_EACH(peer, &target->peers) {
        uint64_t ns = peer->amount;
        if (only_holding_up)
            ns = quantity_or_zero(peer->figures[PEER_SLOW_NS]);
        main = ns > most_ns ? peer : main;
        most_ns = MAX(most_ns, ns);
    }
    return main;
}

/*
 * A queue behind a holder that is itself kept from a CPU is that cause's doing, and so is a queue behind the
 * disk, as for a database's log. Counting it would hide the cause behind its symptom.
 */
static double lock_time(const struct target_snapshot *target)
{
    const uint64_t *ns = target->delays.ns;
    double delayed =
        (double)delays_active_ns(&target->delays) - (double)ns[CAUSE_io_wait] - (double)ns[CAUSE_own_work];
    double delayed_share = delayed > 0 ? delayed / (delayed + (double)ns[CAUSE_own_work]) : 0, sum = 0;
    VEC_EACH(lock, &target->locks) {
        double behind_disk =
            lock->kind == ROW_THREAD ? 0 : (double)quantity_or_zero(lock->figures[LOCK_DISK_NS]);
        sum += fmax((double)lock->amount - behind_disk -
                        delayed_share * (double)quantity_or_zero(lock->figures[LOCK_RUNNING_NS]),
                    0);
    }
    return fmin(sum, (double)target->span_ns * (double)quantity_or_zero(target->peak_threads));
}

static void set_estimate(struct delays *delays, enum cause_id id, double ns)
{
    delays->is_measured[id] = true;
    delays->ns[id] = delays->estimate_ns[id] = (uint64_t)fmin(ns, (double)QUANTITY_MAX / 4);
}

void service_waits_split(struct target_snapshot *target)
{
    if (target->lock_ns == UNMEASURED || target->upstream_ns == UNMEASURED)
        return;
    double upstream = 0;
    VEC_EACH(peer, &target->peers)
        upstream += (double)held_up_ns(peer);
    set_estimate(&target->delays, CAUSE_lock, lock_time(target));
    set_estimate(&target->delays, CAUSE_upstream, upstream);
    target->delays.backlog_ns = quantity_or_zero(target->overdue_ns);
}
