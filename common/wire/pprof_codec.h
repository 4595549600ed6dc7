/*
 * Encodes the parts of a pprof file. Concatenated protobuf messages form one message, so a file of any size
 * can be written part by part. Each function appends. Texts are indexes into the strings, in the order
 * written.
 */
#pragma once

#include "wire/wire.h"

enum {
    PPROF_LABELS_MAX = 4
};

struct pprof_pair {
    int64_t first, second;
};

struct pprof_header {
    struct pprof_pair units[2]; /* type and unit, of a sample's count and of its weight */
    int64_t period, time_ns, duration_ns;
};

struct pprof_mapping {
    uint64_t id, start, limit, file_offset;
    int64_t file, build_id;
};

struct pprof_sample {
    const uint64_t *locations; /* the leaf first */
    size_t location_count;
    int64_t values[2];
    struct pprof_pair labels[PPROF_LABELS_MAX]; /* key and text */
    size_t label_count;
};

void pprof_encode_string(const char *text, byte_vec *bytes);
void pprof_encode_header(const struct pprof_header *header, byte_vec *bytes);
void pprof_encode_comment(int64_t text, byte_vec *bytes);
void pprof_encode_mapping(const struct pprof_mapping *mapping, byte_vec *bytes);
void pprof_encode_function(uint64_t id, int64_t name, byte_vec *bytes);
/* `mapping` and `address` may be 0. */
void pprof_encode_location(uint64_t id, uint64_t function, uint64_t mapping, uint64_t address,
                           byte_vec *bytes);
void pprof_encode_sample(const struct pprof_sample *sample, byte_vec *bytes);
