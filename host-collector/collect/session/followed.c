#include "collect/session/followed.h"

#include "analysis/causes/service_waits.h"

void followed_vms_add(struct fleet *fleet, const struct snapshot *interval)
{
    VEC_EACH(vm, &interval->vms) {
        VEC_EACH(target, &vm->targets) {
            const struct list_row *peer =
                delays_is_problem(&target->delays, CAUSE_upstream) ? service_main_peer(target, true) : NULL;
            if (peer && peer->figures[PEER_MAC] != UNMEASURED)
                fleet_follow(fleet, peer->figures[PEER_MAC]);
        }
    }
}
