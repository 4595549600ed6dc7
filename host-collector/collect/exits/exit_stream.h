/* The exits and entries of every VM on the host, one by one and in the order of time, from perf's rings. */
#pragma once

#include "collect/exits/exit_format.h"
#include "collect/trace/trace_tap.h"

enum exit_event_type {
    EXIT_EVENT_EXIT,
    EXIT_EVENT_ENTRY,
    EXIT_EVENT_GAP, /* events of any thread may be missing after this time */
};

struct exit_event {
    uint64_t time_ns; /* CLOCK_MONOTONIC_RAW */
    exit_key key;
    uint32_t pid, tid;
    enum exit_event_type type;
};

/* Set the first three fields, and zero the rest. */
struct exit_stream {
    const struct exit_format *format; /* borrowed */
    void (*handle)(void *context, const struct exit_event *event);
    void *context;

    struct trace_tap *tap; /* NULL until it has started */
    VEC(struct exit_event) waiting;
    uint64_t drained_ns;
};

/* Takes the tap. */
void exit_stream_start(struct exit_stream *stream, uv_loop_t *loop, struct trace_tap *tap);
void exit_stream_deinit(struct exit_stream *stream);

/* Hands over the events up to now, which becomes `drained_ns`. It also happens whenever a ring fills. */
void exit_stream_drain(struct exit_stream *stream);
