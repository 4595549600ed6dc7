/* Reads the records from the rings of all CPUs, and gives them in the order of their times. */
#pragma once

#include "base/vec.h"
#include "count/bpf/programs.h"

struct fetched_records {
    byte_vec bytes;
    size_t next;
};

struct record_queue {
    struct ring_buffer *rings;
    struct fetched_records fetched[RECORD_RINGS_MAX];
    size_t count;
};

/* `queue` must stay at the same address. */
int record_queue_init(struct record_queue *queue, const struct programs *programs, struct error *error);
void record_queue_deinit(struct record_queue *queue);
/* It becomes readable when a program asks for a wakeup. */
int record_queue_fd(const struct record_queue *queue);

/* Empties the rings. After that, the queue has all records up to the time of the call. */
void record_queue_fetch(struct record_queue *queue);
/* Returns the oldest record, or NULL if there is none up to that time. It is valid until the next fetch. */
const struct record *record_queue_next(struct record_queue *queue, uint64_t until_ns);
