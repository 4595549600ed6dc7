/*
 * From cumulative samples to intervals and totals. It does no I/O and reads no clock, so a live run and a
 * replayed recording give the same snapshots.
 */
#pragma once

#include "analysis/snapshot.h"

struct merge;

/* Without `keep_totals`, all that is known of a VM or a target is forgotten when it goes. */
struct merge *merge_create(bool keep_totals);
void merge_destroy(struct merge *merge);

/*
 * Takes the next sample and gives the interval that it ends, valid until the next call. The first sample
 * that a VM is in is only its baseline, so the very first interval has no VMs.
 */
const struct snapshot *merge_add(struct merge *merge, const struct sample *sample);

/* Fills an empty snapshot with the total so far of every VM that has had an interval, findings included. */
void merge_totals(const struct merge *merge, struct snapshot *totals);
