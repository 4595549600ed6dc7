/*
 * The records of one KVM tracepoint, from every CPU and every process. The broker opens the events, and this
 * process reads their ring buffers without privileges. Times are CLOCK_MONOTONIC_RAW.
 */
#pragma once

#include "perf/record.h"
#include "privsep/broker.h"

struct trace_tap;

/* From the reply to REQUEST_OPEN_TAP, whose descriptors it takes. The tap starts switched off. */
struct trace_tap *trace_tap_create(const struct broker_plan *plan, enum tap_kind kind,
                                   struct broker_message *reply, struct error *error);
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
