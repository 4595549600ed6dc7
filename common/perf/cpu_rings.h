/* One ring buffer for each CPU, with the event that owns it. */
#pragma once

#include "perf/ring.h"

struct cpu_ring {
    int cpu, fd;
    struct perf_ring ring;
};

/* A zeroed struct has no rings. */
struct cpu_rings {
    VEC(struct cpu_ring) rings;
    /*
     * An epoll descriptor, valid once a ring has been added. It becomes readable when any ring reaches its
     * event's watermark, which by default is half the ring. Polling it resets that: it is never read.
     */
    int poll_fd;
    bool has_poll_fd;
};

/* Closes all the events, and leaves no rings. */
void cpu_rings_deinit(struct cpu_rings *rings);

/*
 * Takes over the event's descriptor, even if it fails, and maps its ring. Where the limit on locked memory
 * does not allow `size` bytes, it tries half as many, down to `least_size`.
 */
int cpu_rings_add(struct cpu_rings *rings, int cpu, int fd, size_t size, size_t least_size,
                  struct error *error);
/* NULL if the CPU has no ring. The pointer is valid until a ring is added or removed. */
struct cpu_ring *cpu_rings_find(const struct cpu_rings *rings, int cpu);
/* Closes its event. Records that were not drained are lost. */
void cpu_rings_remove(struct cpu_rings *rings, struct cpu_ring *ring);

/* Makes the same request, such as PERF_EVENT_IOC_DISABLE, of every ring's event. */
void cpu_rings_ioctl(const struct cpu_rings *rings, unsigned long request, const void *argument);
