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

/* What takes the place of one writer. It is as writer_add, and is called from the recorder's thread. */
struct recorder_sink {
    int (*add)(void *context, const struct encoded_sample *samples, size_t count, struct error *error);
    void *context;
};

struct recorder *recorder_start_into(struct recorder_sink sink, size_t queue_bytes, struct error *error);
/* Makes the next sample the first of a new recording. */
void recorder_begin_anew(struct recorder *recorder);
/* Waits until the queue is written, for a caller that is faster than any disk. */
void recorder_drain(struct recorder *recorder);

/* Fails once the writer has failed, or if the queue is full. After that, only a new recording can follow. */
int recorder_add(struct recorder *recorder, const struct sample *sample, struct error *error);

/* What has been committed. */
struct recorder_progress {
    uint64_t samples, elapsed_ns;
};

/* Waits until the queue is written, and frees the recorder. Fails if the writer has failed. */
int recorder_stop(struct recorder *recorder, struct recorder_progress *progress, struct error *error);
