/* The tables and views of a new recording: schema.sql, with a column for each figure. */
#pragma once

#include "store/database.h"

int schema_create(sqlite3 *database, struct error *error);
