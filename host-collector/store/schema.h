/* The tables and views of a new recording: schema.sql, with a column for each figure. */
#pragma once

#include "model/lists.h"
#include "store/database.h"

/* Where the numbers of each owner's lists start, in the table list_row. */
enum {
    SCHEMA_REASON_LIST,
    SCHEMA_HOST_LISTS,
    SCHEMA_GUEST_LISTS = SCHEMA_HOST_LISTS + HOST_LIST_COUNT,
    SCHEMA_TARGET_LISTS = SCHEMA_GUEST_LISTS + GUEST_LIST_COUNT,
};

int schema_create(sqlite3 *database, struct error *error);
