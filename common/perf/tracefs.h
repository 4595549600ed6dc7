/* The kernel's tracepoints. An error's code is ENOENT for one that is not there, EACCES or EPERM without
 * rights. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "base/vec.h"

/*
 * Returns a descriptor of tracefs's root. Where it is not mounted and the caller may mount, this is a mount
 * that is attached nowhere and goes with the descriptor, so the machine is left as it was.
 */
int perf_tracefs_open(struct error *error);

/* Replaces `text` with a file of a tracepoint, such as "format", terminated just past its count. */
int perf_tracepoint_read(const char *system, const char *name, const char *file, byte_vec *text,
                         struct error *error);
/* The config of a PERF_TYPE_TRACEPOINT event. */
int perf_tracepoint_id(const char *system, const char *name, uint64_t *id, struct error *error);
/* Offers each "system:name". */
void perf_tracepoint_offer(struct text_nearest *nearest);
