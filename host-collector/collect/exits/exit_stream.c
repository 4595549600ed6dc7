#include "collect/exits/exit_stream.h"

#include "model/timeline.h"

static void on_record(void *context, const struct perf_record *record)
{
    struct exit_stream *stream = context;
    struct exit_event event = {.time_ns = record->time_ns, .pid = record->pid, .tid = record->tid};

    if (record->type == PERF_RECORD_LOST)
        event.type = EXIT_EVENT_GAP;
    else if (record->sample.raw_size == 0)
        event.type = EXIT_EVENT_ENTRY;
    else if (!exit_format_key(stream->format, record->sample.raw, record->sample.raw_size, &event.key))
        return;
    VEC_PUSH(&stream->waiting, event);
}

static int compare_events(const void *left_pointer, const void *right_pointer)
{
    const struct exit_event *left = left_pointer, *right = right_pointer;
    if (left->time_ns != right->time_ns)
        return left->time_ns < right->time_ns ? -1 : 1;
    return (int)left->type - (int)right->type;
}

static bool is_sorted(const struct exit_event *events, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (events[i].time_ns < events[i - 1].time_ns)
            return false;
    return true;
}

void exit_stream_drain(struct exit_stream *stream)
{
    /*
     * A thread may exit on a CPU whose ring has been read and enter on one whose ring has not. Holding back
     * what happened after the reading began keeps each thread's events in order.
     */
    stream->drained_ns = timeline_now_ns();
    trace_tap_drain(stream->tap, on_record, stream);
    if (!is_sorted(stream->waiting.items, stream->waiting.count))
        VEC_SORT(&stream->waiting, compare_events);

    size_t held = 0;
    VEC_EACH(event, &stream->waiting) {
        if (event->time_ns <= stream->drained_ns)
            stream->handle(stream->context, event);
        else
            stream->waiting.items[held++] = *event;
    }
    stream->waiting.count = held;
}

static void on_filling(void *context)
{
    exit_stream_drain(context);
}

void exit_stream_start(struct exit_stream *stream, uv_loop_t *loop, struct trace_tap *tap)
{
    stream->tap = tap;
    trace_tap_watch(tap, loop, on_filling, stream);
    trace_tap_switch(tap, true);
}

void exit_stream_deinit(struct exit_stream *stream)
{
    trace_tap_destroy(stream->tap);
    VEC_FREE(&stream->waiting);
}
