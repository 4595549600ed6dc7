/* What a target's time in the guest's run queue was due to. Private to causes/. */
#pragma once

#include "analysis/snapshot.h"

/* In nanoseconds. They add up to the target's `queued_ns`, or to 0 if that was not measured. */
struct guest_queue {
    double contention;  /* behind others; or behind its own threads, with no CPU to spare */
    double ordinary;    /* behind vmperf; or behind its own threads, with CPUs to spare */
    double on_idle_cpu; /* until an idle CPU had woken up */
    double unexplained; /* nothing is known of it, and the guest had CPUs to spare */
};

struct guest_queue guest_queue_of(const struct vm_snapshot *vm, const struct target_snapshot *target);

/* NAN if that is not known. */
double guest_idle_cpus(const struct vm_snapshot *vm);
bool guest_is_saturated(const struct vm_snapshot *vm);
/* Whether most of its wait was that of threads that may not use the guest's idle CPUs. */
bool target_is_confined(const struct vm_snapshot *vm, const struct target_snapshot *target);
bool holder_is_own(const struct list_row *holder, const struct target_snapshot *target);
