#include "perf/cpu_rings.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/scope.h"

void cpu_rings_deinit(struct cpu_rings *rings)
{
    while (rings->rings.count)
        cpu_rings_remove(rings, &rings->rings.items[rings->rings.count - 1]);
    VEC_FREE(&rings->rings);
    if (rings->has_poll_fd)
        close(rings->poll_fd);
    rings->has_poll_fd = false;
}

int cpu_rings_add(struct cpu_rings *rings, int cpu, int fd, size_t size, size_t least_size,
                  struct error *error)
{
    AUTO_CLOSE int event = fd;
    if (!rings->has_poll_fd && (rings->poll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return error_errno(error, errno, "epoll_create1");
    rings->has_poll_fd = true;
    struct perf_ring ring;
    while (perf_ring_init(&ring, event, size, error) < 0)
        if ((size /= 2) < MAX(least_size, 1U))
            return -1;
    struct epoll_event interest = {.events = EPOLLIN, .data.fd = event};
    if (epoll_ctl(rings->poll_fd, EPOLL_CTL_ADD, event, &interest) < 0) {
        error_format(error, errno, "cannot poll the ring of CPU %d", cpu);
        perf_ring_deinit(&ring);
        return -1;
    }
    *VEC_ADD(&rings->rings) = (struct cpu_ring){cpu, scope_take_fd(&event), ring};
    return 0;
}

struct cpu_ring *cpu_rings_find(const struct cpu_rings *rings, int cpu)
{
    VEC_EACH(ring, &rings->rings)
        if (ring->cpu == cpu)
            return ring;
    return NULL;
}

void cpu_rings_remove(struct cpu_rings *rings, struct cpu_ring *ring)
{
    /* A BPF map or another process may keep the event open, and it would then stay in the epoll set. */
    epoll_ctl(rings->poll_fd, EPOLL_CTL_DEL, ring->fd, NULL);
    perf_ring_deinit(&ring->ring);
    close(ring->fd);
    VEC_REMOVE(&rings->rings, (size_t)(ring - rings->rings.items));
}

void cpu_rings_ioctl(const struct cpu_rings *rings, unsigned long request, const void *argument)
{
    VEC_EACH(ring, &rings->rings)
        ioctl(ring->fd, request, argument);
}
