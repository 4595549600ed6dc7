/*
 * The parts of a sample that the first release did not have, as named sections. A reader skips the sections
 * that it does not know, and what a recording lacks is unmeasured, so adding one needs no new format number.
 */
#pragma once

#include "store/sample_codec.h"

/* Each follows the same call of sample_codec.h for the same sample, and works as that does. */
int sample_sections_encode(struct sample_codec *codec, const struct sample *sample, byte_vec *bytes,
                           struct error *error);
const struct sample *sample_sections_decode(struct sample_codec *codec, const uint8_t *bytes, size_t size,
                                            struct error *error);

/* For the codec: resets what the sections that are not listed would hold. */
void sample_sections_clear_unlisted(struct sample_codec *codec);
