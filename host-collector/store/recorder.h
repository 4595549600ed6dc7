/* Takes samples without ever waiting for the disk: a thread of its own gives them to a writer. */
#pragma once

#include "model/sample.h"
#include "store/writer.h"

enum {
    /* Bytes that may wait for the disk: some 20 minutes of 20 VMs at 1 s. */
    RECORDER_QUEUE_BYTES = 32 << 20,
};

struct recorder;

/* Starts the thread. The writer is the thread's alone until recorder_stop has returned. */
struct recorder *recorder_start(struct writer *writer, size_t queue_bytes, struct error *error);

/* Fails once the writer has failed, or if the queue is full. Add no more after that. */
int recorder_add(struct recorder *recorder, const struct sample *sample, struct error *error);

/* What has been committed. */
struct recorder_progress {
    uint64_t samples, elapsed_ns;
};

/* Waits until the queue is written, and frees the recorder. Fails if the writer has failed. */
int recorder_stop(struct recorder *recorder, struct recorder_progress *progress, struct error *error);
