/*
 * The records of one KVM tracepoint, from every CPU and every process. The broker opens the events and pays
 * for their locked memory; the caller reads them with no rights. Times are CLOCK_MONOTONIC_RAW.
 */
#pragma once

#include <uv.h>

#include "perf/record.h"
#include "privsep/broker.h"

/* The strings are static. */
struct trace_tap_options {
    const char *event;     /* in the system "kvm" */
    const char *companion; /* a second one, whose records come without their fields; or NULL */
    const char *filter;    /* in the kernel's syntax, or NULL */
    size_t ring_size;      /* in bytes, for each CPU */
};

struct trace_tap;

/* Adds its service to the plan, and opens nothing. */
struct trace_tap *trace_tap_create(const struct trace_tap_options *options, struct broker_plan *plan);
void trace_tap_destroy(struct trace_tap *tap);

/* Replaces `text` with the event's `format` file, terminated just past its count. */
int trace_tap_format(struct trace_tap *tap, struct broker *broker, byte_vec *text, struct error *error);

/* Call it once. The tap starts switched off. */
int trace_tap_open(struct trace_tap *tap, struct broker *broker, bool with_companion, struct error *error);
void trace_tap_switch(struct trace_tap *tap, bool on);
/* Calls `filling` whenever a ring is a quarter full.  */
void trace_tap_watch(struct trace_tap *tap, uv_loop_t *loop, void (*filling)(void *context), void *context);

/*
 * Gives each CPU's waiting records in turn, oldest first: samples, which have no raw data if they are the
 * companion's, and PERF_RECORD_LOST, whose time is that of the last sample before the loss.
 */
typedef void trace_tap_handler(void *context, const struct perf_record *record);
void trace_tap_drain(struct trace_tap *tap, trace_tap_handler *handle, void *context);
