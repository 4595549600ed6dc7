/*
 * The rows behind the SQL views. They hold the merge's intervals, so that SQL need not repeat its judgements.
 * vmperf itself reads only the identities back.
 */
#pragma once

#include "analysis/snapshot.h"
#include "store/database.h"

struct figures;

struct figures *figures_create(sqlite3 *database, struct error *error);
void figures_destroy(struct figures *figures);

/* Takes each sample in turn, with its row's id. After a failure it must not be called again. */
int figures_add(struct figures *figures, int64_t sample_id, const struct sample *sample, struct error *error);
