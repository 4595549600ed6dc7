/* Which of a VM's threads is which vCPU, as the broker last saw it. */
#pragma once

#include "base/backoff.h"
#include "collect/exits/exit_tally.h"
#include "collect/vmm/vmm_requests.h"

/* Set `vmm`, and zero the rest. It must not move. A thread that has ended stays in it. */
struct vcpu_map {
    struct host_vmm vmm;
    VEC(struct surveyed_thread) threads;
    bool is_asking;
    struct backoff retry;
};

void vcpu_map_deinit(struct vcpu_map *map);
/* Asks the broker at first, and again, ever less often, while a thread that has had exits has no number. */
void vcpu_map_update(struct vcpu_map *map, const struct exit_tally *tally);
/* Or VCPU_UNNUMBERED. */
uint32_t vcpu_map_find(const struct vcpu_map *map, uint32_t tid);

/* Replaces the exits' `by_vcpu` with the tally's counts. */
void vcpu_map_split(const struct vcpu_map *map, const struct exit_tally *tally, struct exits *exits);
