/*
 * Samples as bytes, each coded as its changes from the one before. A key sample depends on no other.
 * These bytes hold what format 1 had at first; sample_sections.h has the rest.
 * One codec either encodes or decodes.
 */
#pragma once

#include "base/error.h"
#include "model/sample.h"

struct sample_codec;

struct sample_codec *sample_codec_create(void);
void sample_codec_destroy(struct sample_codec *codec);

/* Lowers the memory that decoded samples may take. */
void sample_codec_limit_memory(struct sample_codec *codec, uint64_t bytes);

/* Replaces `bytes`, and says whether they are a key sample, as the first always is. */
int sample_codec_encode(struct sample_codec *codec, const struct sample *sample, byte_vec *bytes,
                        bool *is_key, struct error *error);

/* The bytes are untrusted. The sample is valid until the next call. After a failure, go on only at a key. */
const struct sample *sample_codec_decode(struct sample_codec *codec, const uint8_t *bytes, size_t size,
                                         bool is_key, struct error *error);
