#include "count/bpf/record_queue.h"

#include <bpf/libbpf.h>
#include <errno.h>

/* More than this is not kept for the next fetch. */
enum {
    KEPT_BYTES = 64 << 10
};

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static int keep_record(void *context, void *data, size_t size)
{
    /* The kernel pads records in the same way. */
    byte_vec_append(&((struct fetched_records *)context)->bytes, data, padded(size));
    return 0;
}

int record_queue_init(struct record_queue *queue, const struct programs *programs, struct error *error)
{
    *queue = (struct record_queue){.count = programs->settings.ring_mask + 1};
    queue->rings = ring_buffer__new(programs_ring_fd(programs, 0), keep_record, queue->fetched, NULL);
    bool works = queue->rings != NULL;
    for (unsigned i = 1; works && i < queue->count; i++)
        works = ring_buffer__add(queue->rings, programs_ring_fd(programs, i), keep_record,
                                 &queue->fetched[i]) == 0;
    return works ? 0 : error_errno(error, errno, "cannot read the BPF programs' records");
}

void record_queue_deinit(struct record_queue *queue)
{
    ring_buffer__free(queue->rings);
    for (size_t i = 0; i < queue->count; i++)
        VEC_FREE(&queue->fetched[i].bytes);
}

int record_queue_fd(const struct record_queue *queue)
{
    return ring_buffer__epoll_fd(queue->rings);
}

void record_queue_fetch(struct record_queue *queue)
{
    for (struct fetched_records *ring = queue->fetched; ring < queue->fetched + queue->count; ring++) {
        ring->bytes.count -= ring->next;
        if (ring->bytes.count > 0)
            memmove(ring->bytes.items, ring->bytes.items + ring->next, ring->bytes.count);
        else if (ring->bytes.capacity > KEPT_BYTES)
            VEC_FREE(&ring->bytes);
        ring->next = 0;
    }
    ring_buffer__consume(queue->rings);
}

const struct record *record_queue_next(struct record_queue *queue, uint64_t until_ns)
{
    const struct record *oldest = NULL;
    struct fetched_records *source = NULL;
    for (struct fetched_records *ring = queue->fetched; ring < queue->fetched + queue->count; ring++) {
        const struct record *first =
            ring->next < ring->bytes.count ? (void *)(ring->bytes.items + ring->next) : NULL;
        if (first && first->time_ns <= until_ns) {
            until_ns = first->time_ns;
            oldest = first;
            source = ring;
        }
    }
    if (oldest)
        source->next += padded(oldest->size);
    return oldest;
}
