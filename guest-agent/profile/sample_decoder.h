/* Turns perf records into batches of samples: finds each sample's targets and its process's mappings. */
#pragma once

#include "profile/aggregate/memory_limits.h"
#include "profile/process_maps.h"
#include "profile/sampler.h"
#include "profile/thread_names.h"
#include "tasks/selection.h"

struct joined_process {
    pid_t pid;
    size_t target;
    uint64_t since_ns;
};

struct sample_decoder {
    struct sampler sampler;
    struct maps_table maps_table;
    struct proc_reader *maps_reader;
    bool per_thread;
    struct thread_names thread_names;
    struct selection *selection;        /* borrowed; it has one target per selector */
    VEC(struct joined_process) pending; /* joined processes whose maps are not read yet */
    /*
     * Processes that joined since the last read because of an exec or a comm change. Their earlier samples do
     * not belong to the target.
     */
    VEC(struct joined_process) late_joiners;
    size_t chain_max;

    struct sample_batch batch;
    size_t batch_room; /* past this, samples lose their copy of the stack; past half as much again, all */
    struct profile_flaws flaws;
    struct target_set denied; /* targets with a process that could not be sampled */
    struct notices *notes;
    bool lost_records, dropped_stacks;
};

/* `notes` is borrowed. Nothing is sampled before sample_decoder_start. */
void sample_decoder_init(struct sample_decoder *decoder, uv_loop_t *loop, const struct memory_limits *limits,
                         bool inherit, bool per_thread, struct notices *notes);
/* Ends all that needs the loop, and leaves what a batch points to. */
void sample_decoder_close(struct sample_decoder *decoder);
void sample_decoder_deinit(struct sample_decoder *decoder);

/* Call it once the selection is ready. `tracer` is borrowed, and is NULL unless the profile is off-CPU. */
int sample_decoder_start(struct sample_decoder *decoder, const struct sampling_config *sampling,
                         struct selection *selection, struct sleep_tracer *tracer, struct error *error);
/* Reports that a process has joined a target. `inherited` means that it joined because of its parent. */
void sample_decoder_add_process(struct sample_decoder *decoder, size_t target,
                                const struct tracked_process *process, bool inherited);
/* Adds the samples in the ring buffers to `batch`. */
void sample_decoder_read(struct sample_decoder *decoder);
/* Stops sampling, and adds what is left in the ring buffers to `batch`. */
void sample_decoder_stop(struct sample_decoder *decoder);

/* For sleep_decoder.c. */

/* Fills in the targets and names of a thread's sample. Returns false if it is in no target. */
bool sample_decoder_identify(struct sample_decoder *decoder, pid_t pid, pid_t tid, uint64_t time_ns,
                             struct raw_sample *sample);
/* Both add an identified sample to the batch, or count it as lost if that is full. `sleeper` may be NULL. */
void sample_decoder_add_stack(struct sample_decoder *decoder, pid_t pid, struct raw_sample *sample,
                              struct sample_stack stack, const struct sleeper *sleeper);
void sample_decoder_add_record(struct sample_decoder *decoder, struct raw_sample *sample,
                               const struct perf_record *record, const struct sleeper *sleeper);
