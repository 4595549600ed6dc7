/* The part of the sample decoder that turns what the sleep tracer reports into samples of an off-CPU profile.
 */
#pragma once

#include "profile/sample_decoder.h"

int sleep_decoder_start(struct sample_decoder *decoder, struct error *error);
void sleep_decoder_add_record(struct sample_decoder *decoder, const struct perf_record *record);
/* Adds threads that were already asleep, as many as the batch has room for. Returns true if more may be left.
 */
bool sleep_decoder_scan(struct sample_decoder *decoder);
/* After sample_decoder_stop and the scan, adds the ends of threads. Returns false if more may be left. */
bool sleep_decoder_finish(struct sample_decoder *decoder);
