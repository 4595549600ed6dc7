/*
 * What the two parts of the sample codec share. Each code_ function brings `kept` up to date. When decoding,
 * `given` is `kept` itself and is not looked at. An item of a list is coded against the item that had its
 * position before, or against zeros.
 */
#pragma once

#include "model/sample.h"
#include "store/coder.h"

/* A part that a sample lacks stays here, for the next one that has it to be coded against. */
struct kept_vm {
    struct vm_sample sample;
    struct guest_reading guest;
    struct host_reading host;
    struct exits exits;
};

struct sample_codec {
    struct coder coder;
    VEC(struct kept_vm) vms;
    struct sample sample;
    bool is_key;
    size_t since_key;
    size_t claimed, claim_limit; /* the memory that the samples since the last key have asked for */
    int_vec
        sections; /* those that the last key sample listed, by their numbers in this release; -1 if unknown */
};

#define CODE_TEXT(field) coder_text(&codec->coder, kept->field, sizeof kept->field, given->field)
#define CODE_UP_TO(field, most) (kept->field = coder_bounded(&codec->coder, kept->field, given->field, most))
#define CODE_CHANGE(field) coder_change(&codec->coder, &kept->field, given->field, 0)
#define CODE_QUANTITY(field, rise) code_quantity(codec, &kept->field, given->field, rise)
#define CODE_OPTIONAL(field) code_optional(codec, &kept->field, given->field, 0)
/* Gives the vector `kept` its new length. `release` frees what an item owns, and may be NULL. */
#define CODE_LENGTH(kept, length, most, release)                                                             \
    ((kept)->items =                                                                                         \
         code_length(codec, (kept)->items, &(kept)->count, sizeof *(kept)->items, length, most, release),    \
     (kept)->capacity = (kept)->count)

static inline bool claim(struct sample_codec *codec, size_t size)
{
    codec->claimed += size;
    if (codec->claimed > codec->claim_limit)
        coder_fail(&codec->coder, "it would take far more memory than a recording of this size can");
    return codec->claimed <= codec->claim_limit;
}

static inline void *code_length(struct sample_codec *codec, void *items, size_t *count, size_t item_size,
                                size_t given, uint32_t most, void (*release)(void *item))
{
    size_t before = *count, length = coder_bounded(&codec->coder, before, given, most);
    if (length == before || (length > before && !claim(codec, (length - before) * item_size)))
        return items;
    for (size_t i = length; release && i < before; i++)
        release((char *)items + i * item_size);
    items = memory_resize(items, MAX(length, 1), item_size);
    if (length > before)
        memset((char *)items + before * item_size, 0, (length - before) * item_size);
    *count = length;
    return items;
}

static inline uint64_t code_quantity(struct sample_codec *codec, uint64_t *kept, uint64_t given,
                                     uint64_t expected_rise)
{
    uint64_t rise = coder_change(&codec->coder, kept, MIN(given, QUANTITY_MAX), expected_rise);
    if (*kept > QUANTITY_MAX)
        coder_fail(&codec->coder, "a count is out of range");
    return rise;
}

static inline uint64_t code_optional(struct sample_codec *codec, uint64_t *kept, uint64_t given,
                                     uint64_t expected_rise)
{
    uint64_t rise = coder_change(&codec->coder, kept, given == UNMEASURED ? given : MIN(given, QUANTITY_MAX),
                                 expected_rise);
    if (*kept > QUANTITY_MAX && *kept != UNMEASURED)
        coder_fail(&codec->coder, "a time is out of range");
    return rise;
}

/* The sample that has been decoded. */
static inline const struct sample *codec_sample(struct sample_codec *codec)
{
    codec->sample.vms.count = 0;
    VEC_EACH(vm, &codec->vms)
        VEC_PUSH(&codec->sample.vms, vm->sample);
    return &codec->sample;
}

void code_rows(struct sample_codec *codec, process_reading_vec *kept, const process_reading_vec *given,
               size_t event_count, bool of_threads);
