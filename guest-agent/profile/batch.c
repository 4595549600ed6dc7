#include "profile/batch.h"

enum {
    BATCH_SAMPLES_MAX = 1 << 17,
    BATCH_FRAMES_MAX = 1 << 20,
};

void batch_deinit(struct sample_batch *batch)
{
    VEC_FREE(&batch->samples);
    VEC_FREE(&batch->frames);
    VEC_FREE(&batch->locations);
}

void batch_reuse(struct sample_batch *batch, uint64_t number)
{
    batch->number = number;
    batch->urgent = false;
    batch->samples.count = batch->frames.count = batch->locations.count = 0;
}

bool batch_is_full(const struct sample_batch *batch)
{
    return batch->samples.count >= BATCH_SAMPLES_MAX ||
           batch->frames.count + PROFILE_DEPTH_MAX > BATCH_FRAMES_MAX;
}
