/* Which of a VM's threads is which vCPU, as the broker last saw it. */
#pragma once

#include "collect/exits/exit_tally.h"
#include "privileged/vcpu_threads.h"
#include "privsep/broker.h"

/* What answers for every map. Add it to the plan. */
extern const struct broker_service vcpu_map_service;

/* All zeroes is an empty one. A thread that has ended stays in it. */
struct vcpu_map {
    vcpu_thread_vec threads;
    uint64_t ask_at_ns, patience_ns;
};

void vcpu_map_deinit(struct vcpu_map *map);

/* Asks the broker at first, and again, ever less often, while a thread that has had exits has no number. */
void vcpu_map_update(struct vcpu_map *map, struct broker *broker, uint32_t pid,
                     const struct exit_tally *tally);
/* Or VCPU_UNNUMBERED. */
uint32_t vcpu_map_find(const struct vcpu_map *map, uint32_t tid);

/* Replaces the exits' `by_vcpu` with the tally's counts. */
void vcpu_map_split(const struct vcpu_map *map, const struct exit_tally *tally, struct exits *exits);
