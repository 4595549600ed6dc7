/*
 * Reads a recording: a finished one, one that is being made, or one whose recorder was killed. It changes and
 * makes no file, and trusts nothing in it. Every error names the file.
 */
#pragma once

#include "model/sample.h"
#include "store/about.h"

typedef VEC(struct vm_identity) vm_identity_vec;

struct recording_facts {
    const char *path; /* borrowed */
    struct about about;
    vm_identity_vec vms;        /* a VM that restarted is here once for each pid */
    uint64_t decoded_bytes_max; /* the memory that a genuine recording of its size can need for one sample */
    bool log_missing;           /* it is unfinished, and came without its log */
};

/* When a sample was taken. Samples are numbered from 1. */
struct recording_tick {
    int64_t number;
    uint64_t wall_ns, elapsed_ns;
};

struct recording;

struct recording *recording_open(const char *path, struct error *error);
void recording_close(struct recording *recording);

const struct recording_facts *recording_facts(const struct recording *recording);
/* What the user should know about how it ended, as one sentence. Returns false if it ended well. */
bool recording_caveat(const struct recording *recording, char *text, size_t size);

/* Calls `visit` with every tick in turn. It is much quicker than reading the samples. */
int recording_each_tick(struct recording *recording, void (*visit)(void *, const struct recording_tick *),
                        void *context, struct error *error);

/* Valid until the next call. Reading in order is quickest. */
const struct sample *recording_read(struct recording *recording, int64_t number, struct error *error);
