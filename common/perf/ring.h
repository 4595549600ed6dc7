/* The buffer through which an event hands over its records. */
#pragma once

#include <linux/perf_event.h>

#include "base/error.h"
#include "base/vec.h"

/* All zeroes is one that is not mapped. */
struct perf_ring {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    size_t size;      /* of the data: a power of two */
    byte_vec wrapped; /* a copy of the record that spans the end */
};

/* Maps at least `size` bytes of data. The descriptor stays the caller's. */
int perf_ring_init(struct perf_ring *ring, int fd, size_t size, struct error *error);
void perf_ring_deinit(struct perf_ring *ring);

/* `record` starts with its perf_event_header, is aligned to 8 bytes, and is valid until the call returns. */
typedef void perf_record_handler(void *context, const void *record, size_t size);

/* Hands over the records that are there now, oldest first, frees their room, and returns their number. */
size_t perf_ring_drain(struct perf_ring *ring, perf_record_handler *handle, void *context);
/* The bytes that wait. */
size_t perf_ring_pending(const struct perf_ring *ring);
