/* The part of the sample decoder that turns what the sleep tracer reports into samples of an off-CPU profile.
 */
#pragma once

#include "profile/sample_decoder.h"

int sleep_decoder_start(struct sample_decoder *decoder, struct error *error);
void sleep_decoder_add_record(struct sample_decoder *decoder, const struct perf_record *record);
/* Adds threads that were already asleep, as many as the batch has room for. Call it after reading the rings.
 */
void sleep_decoder_scan(struct sample_decoder *decoder);
void sleep_decoder_stop(struct sample_decoder *decoder);
/* Adds the end of every thread. Call it after sleep_decoder_stop, once the rings have been read. */
void sleep_decoder_finish(struct sample_decoder *decoder);
