/* Turns perf records into batches of samples: finds each sample's targets and the file of each frame. */
#pragma once

#include "profile/process_maps.h"
#include "profile/sampler.h"
#include "select/selection.h"

struct joined_process {
    pid_t pid;
    size_t target;
    uint64_t since_ns;
};

struct sample_decoder {
    struct sampler sampler;
    struct maps_table maps_table;
    struct selection *selection;        /* borrowed; it has one target per selector */
    VEC(struct joined_process) pending; /* joined processes whose maps are not read yet */
    /*
     * Processes that joined since the last read because of an exec or a comm change. Their earlier samples do
     * not belong to the target.
     */
    VEC(struct joined_process) late_joiners;
    size_t chain_max;

    struct sample_batch batch;
    struct profile_flaws flaws;
    struct target_set denied; /* targets with a process that could not be sampled */
    struct notices *notes;
    bool lost_records;
};

/* `notes` is borrowed. Nothing is sampled before sample_decoder_start. */
void sample_decoder_init(struct sample_decoder *decoder, bool inherit, struct notices *notes);
void sample_decoder_deinit(struct sample_decoder *decoder);

/* Call it once the selection is ready. */
int sample_decoder_start(struct sample_decoder *decoder, const struct sampling_config *sampling,
                         struct selection *selection, struct error *error);
/* Reports that a process has joined a target. `inherited` means that it joined because of its parent. */
void sample_decoder_add_process(struct sample_decoder *decoder, size_t target,
                                const struct tracked_process *process, bool inherited);
/* Adds the samples in the ring buffers to `batch`. */
void sample_decoder_read(struct sample_decoder *decoder);
