/*
 * Encodes the parts of a pprof file. Concatenated protobuf messages form one message, so a file of any size
 * can be written part by part. Each function appends. Texts are indexes into the strings, in the order
 * written.
 */
#pragma once

#include "wire/wire.h"

enum {
    PPROF_LABELS_MAX = 3
};

struct pprof_pair {
    int64_t first, second;
};

struct pprof_header {
    struct pprof_pair units[2]; /* type and unit, of a sample's count and of its weight */
    int64_t period, time_ns, duration_ns;
};

struct pprof_sample {
    const uint64_t *functions; /* the leaf first */
    size_t function_count;
    int64_t values[2];
    struct pprof_pair labels[PPROF_LABELS_MAX]; /* key and text */
    size_t label_count;
};

void pprof_encode_string(const char *text, byte_vec *bytes);
void pprof_encode_header(const struct pprof_header *header, byte_vec *bytes);
void pprof_encode_comment(int64_t text, byte_vec *bytes);
void pprof_encode_file(uint64_t id, int64_t name, byte_vec *bytes);
/* A function and its one location, which has the same id. `file` is a file's id, or 0. */
void pprof_encode_function(uint64_t id, int64_t name, uint64_t file, byte_vec *bytes);
void pprof_encode_sample(const struct pprof_sample *sample, byte_vec *bytes);
