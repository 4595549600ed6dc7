/*
 * Reads the kernel's tracepoints. An error's code is ENOENT for a missing tracepoint, and EACCES or EPERM
 * without the privileges.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "base/vec.h"

/*
 * Returns a descriptor of tracefs's root. If tracefs is not mounted and the caller may mount it, this is a
 * detached mount that disappears with the descriptor, so the machine is left unchanged.
 */
int perf_tracefs_open(struct error *error);
/* Opens it for the rest of the process's life, so that the privilege to mount it can be dropped. */
void perf_tracefs_keep_open(void);

/* Replaces `text` with a tracepoint's file, such as "format". A NUL follows the last byte. */
int perf_tracepoint_read(const char *system, const char *name, const char *file, byte_vec *text,
                         struct error *error);
/* The config of a PERF_TYPE_TRACEPOINT event. */
int perf_tracepoint_id(const char *system, const char *name, uint64_t *id, struct error *error);
/* Replaces `text` with a line "system:name" for each tracepoint. A NUL follows the last byte. */
int perf_tracepoint_list(byte_vec *text, struct error *error);
/* Offers each "system:name" as a spelling suggestion. */
void perf_tracepoint_offer(struct text_nearest *nearest);
