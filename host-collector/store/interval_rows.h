/*
 * The rows behind the SQL views. They hold the merge's intervals, so that SQL need not repeat its judgements.
 * vmperf itself reads only the identities back.
 */
#pragma once

#include "analysis/snapshot.h"
#include "store/database.h"

struct interval_rows;

struct interval_rows *interval_rows_create(sqlite3 *database, struct error *error);
void interval_rows_destroy(struct interval_rows *rows);

/* Takes each sample in turn, with its row's id. After a failure it must not be called again. */
int interval_rows_add(struct interval_rows *rows, int64_t sample_id, const struct sample *sample,
                      struct error *error);
