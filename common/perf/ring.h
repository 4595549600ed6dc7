/* A perf event's ring buffer. */
#pragma once

#include <linux/perf_event.h>

#include "base/error.h"
#include "base/vec.h"

/* A zeroed struct is a ring that is not mapped. */
struct perf_ring {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    size_t size;      /* of the data: a power of two */
    size_t held;      /* the bytes that have been read and not released */
    byte_vec wrapped; /* a copy of a record that wraps around the end */
};

/* Maps at least `size` bytes of data. The caller still owns the descriptor. */
int perf_ring_init(struct perf_ring *ring, int fd, size_t size, struct error *error);
void perf_ring_deinit(struct perf_ring *ring);

/* `record` starts with its perf_event_header, is aligned to 8 bytes, and is valid until the call returns. */
typedef void perf_record_handler(void *context, const void *record, size_t size);

/*
 * Calls `handle` for each pending record, oldest first, and frees their space. Returns how many there were.
 */
size_t perf_ring_drain(struct perf_ring *ring, perf_record_handler *handle, void *context);
/*
 * The same in two steps, for a reader that would otherwise copy the records. Between them, a record stays
 * valid if perf_ring_holds it; one that wrapped around the end does not.
 */
size_t perf_ring_read(struct perf_ring *ring, perf_record_handler *handle, void *context);
void perf_ring_release(struct perf_ring *ring);

static inline bool perf_ring_holds(const struct perf_ring *ring, const void *record)
{
    return record != ring->wrapped.items;
}

/* The number of unread bytes. */
size_t perf_ring_pending(const struct perf_ring *ring);
