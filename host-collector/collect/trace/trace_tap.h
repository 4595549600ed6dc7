/*
 * The records of one KVM tracepoint, from every CPU and every process. The broker opens the events, and this
 * process reads their ring buffers without privileges. Times are CLOCK_MONOTONIC_RAW.
 */
#pragma once

#include "perf/record.h"
#include "privsep/broker.h"

struct trace_tap;

/* Replaces `text` with the tracepoint's `format` file, terminated just past its count. */
int trace_tap_format(struct broker *broker, enum tap_kind kind, byte_vec *text, struct error *error);

/* The plan must allow it. The tap starts switched off. */
struct trace_tap *trace_tap_open(struct broker *broker, enum tap_kind kind, struct error *error);
/* NULL is ignored. */
void trace_tap_destroy(struct trace_tap *tap);

void trace_tap_switch(struct trace_tap *tap, bool on);
/* Calls `filling` whenever a ring is a quarter full.  */
void trace_tap_watch(struct trace_tap *tap, uv_loop_t *loop, void (*filling)(void *context), void *context);

/*
 * Gives each CPU's waiting records in turn, oldest first: samples, which have no raw data if they are the
 * companion's, and PERF_RECORD_LOST, whose time is that of the last sample before the loss.
 */
typedef void trace_tap_handler(void *context, const struct perf_record *record);
void trace_tap_drain(struct trace_tap *tap, trace_tap_handler *handle, void *context);
