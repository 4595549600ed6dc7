/* Opens the sampling events of KVM's tracepoints, whose ring buffers the main process reads. */
#pragma once

#include "perf/ring.h"
#include "privsep/requests.h"

/* The broker maps each ring too, because the first mapping is the one that is charged as locked memory. */
struct tap_ring {
    enum tap_kind kind;
    int cpu;
    unsigned times_opened;
    struct perf_ring ring;
};

typedef VEC(struct tap_ring) tap_ring_vec;
