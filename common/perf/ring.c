#include "perf/ring.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

int perf_ring_init(struct perf_ring *ring, int fd, size_t size, struct error *error)
{
    *ring = (struct perf_ring){0};
    size_t rounded = page_size();
    while (rounded < size)
        rounded *= 2;
    void *mapping = mmap(NULL, page_size() + rounded, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return error_errno(error, errno, "cannot map a perf ring of %zu KiB%s", rounded / 1024,
                           errno == EPERM ? " within kernel.perf_event_mlock_kb" : "");
    *ring = (struct perf_ring){.control = mapping, .data = (uint8_t *)mapping + page_size(), .size = rounded};
    return 0;
}

void perf_ring_deinit(struct perf_ring *ring)
{
    if (ring->control)
        munmap(ring->control, page_size() + ring->size);
    VEC_FREE(&ring->wrapped);
    *ring = (struct perf_ring){0};
}

size_t perf_ring_pending(const struct perf_ring *ring)
{
    if (!ring->control)
        return 0;
    return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE) - ring->control->data_tail -
           ring->held;
}

size_t perf_ring_read(struct perf_ring *ring, perf_record_handler *handle, void *context)
{
    size_t left = perf_ring_pending(ring), count = 0;
    if (left == 0)
        return 0;
    ring->held += left;
    uint64_t head = ring->control->data_tail + ring->held;
    for (struct perf_event_header header; left >= sizeof header && left <= ring->size; left -= header.size) {
        /* Records are multiples of 8 bytes, so a header never spans the end. */
        size_t offset = (head - left) & (ring->size - 1);
        if (offset % sizeof header != 0)
            break;
        const uint8_t *record = ring->data + offset;
        memcpy(&header, record, sizeof header);
        if (header.size < sizeof header || header.size > left)
            break;
        if (header.size > ring->size - offset) {
            ring->wrapped.count = 0;
            byte_vec_append(&ring->wrapped, record, ring->size - offset);
            byte_vec_append(&ring->wrapped, ring->data, header.size - (ring->size - offset));
            record = ring->wrapped.items;
        }
        handle(context, record, header.size);
        count++;
    }
    return count;
}

void perf_ring_release(struct perf_ring *ring)
{
    if (ring->held)
        __atomic_store_n(&ring->control->data_tail, ring->control->data_tail + ring->held, __ATOMIC_RELEASE);
    ring->held = 0;
}

size_t perf_ring_drain(struct perf_ring *ring, perf_record_handler *handle, void *context)
{
    size_t count = perf_ring_read(ring, handle, context);
    perf_ring_release(ring);
    return count;
}
