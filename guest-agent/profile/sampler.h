/* The open events of a profile, a ring for each CPU, and their records in the order of time. */
#pragma once

#include "perf/record.h"
#include "perf/ring.h"
#include "profile/sampling.h"

struct sampler_cpu {
    int cpu;
    int fd; /* the ring's event: the sampling one for the whole machine, else one that only owns the ring */
    struct perf_ring ring;
};

struct queued_record {
    uint64_t time_ns;
    uint32_t offset, size; /* in `bytes` */
};

struct sampler {
    struct sampling sampling;
    VEC(struct sampler_cpu) cpus;
    int_vec thread_fds;

    /* Records that are out of their rings and wait for their turn. */
    VEC(struct queued_record) queue;
    byte_vec bytes, spare;
    uint64_t newest_ns, settled_ns;
};

/* For the whole machine, sampling starts now. sampler_deinit is due even if it fails. */
int sampler_init(struct sampler *sampler, const struct sampling *sampling, struct error *error);
void sampler_deinit(struct sampler *sampler);

/* For a CPU that has come online. */
int sampler_add_cpu(struct sampler *sampler, int cpu, struct error *error);
/* Unless it has the whole machine: samples a process's threads and all that they start. */
int sampler_attach(struct sampler *sampler, pid_t pid, struct error *error);
/* What the rings hold can still be read. */
void sampler_stop(struct sampler *sampler);

typedef void sampler_record_fn(void *context, const struct perf_record *record);

/* Empties the rings. */
void sampler_collect(struct sampler *sampler);
/* Hands over, oldest first, the collected records that no CPU can still put another before. */
void sampler_deliver(struct sampler *sampler, sampler_record_fn *handle, void *context);
