/* A profile's open events, with one ring buffer per CPU. Delivers their records in time order. */
#pragma once

#include "perf/cpu_rings.h"
#include "perf/record.h"
#include "profile/offcpu/sleep_tracer.h"
#include "profile/oncpu/sampling.h"

struct queued_record {
    uint64_t time_ns, number;
    const void *bytes;
    uint32_t size;
    bool is_copy; /* otherwise it is still in its ring */
};

struct sampler {
    struct sampling_config sampling;
    struct sleep_tracer *tracer; /* borrowed; NULL unless the profile is off-CPU */
    /* A ring's event is the sampling event for the whole machine, or else a dummy event. */
    struct cpu_rings rings;
    int_vec window_samples; /* by CPU number, for the period's tuner */
    int_vec other_fds;      /* events that write to those rings */

    /* Records that have been read from the rings but not delivered yet. */
    VEC(struct queued_record) queue;
    uint64_t records_read, newest_ns, settled_ns;
};

/* If the whole machine is sampled, sampling starts now. Call sampler_deinit even if this fails. */
int sampler_init(struct sampler *sampler, const struct sampling_config *sampling, struct sleep_tracer *tracer,
                 struct error *error);
void sampler_deinit(struct sampler *sampler);

/* Adds a CPU that has come online. */
int sampler_add_cpu(struct sampler *sampler, int cpu, struct error *error);
/* Samples a process's threads and their descendants. Only for when the whole machine is not sampled. */
int sampler_attach(struct sampler *sampler, pid_t pid, struct error *error);
/* Stops sampling. The records in the rings can still be read. */
void sampler_stop(struct sampler *sampler);

typedef void sampler_record_fn(void *context, const struct perf_record *record);

/* Reads the rings. Their space is not freed until sampler_deliver. */
void sampler_collect(struct sampler *sampler);
/*
 * Delivers collected records, oldest first. Holds back those for which another CPU may still have an earlier
 * one.
 */
void sampler_deliver(struct sampler *sampler, sampler_record_fn *handle, void *context);
