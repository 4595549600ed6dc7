/* What the writer and the reader of a recording share. */
#pragma once

#include <sqlite3.h>

#include "base/error.h"

enum {
    DATABASE_APPLICATION_ID = 0x766d7066, /* "vmpf" */
    DATABASE_FORMAT = 1,
    DATABASE_READINGS_MAX = 256 << 20, /* bytes of one sample, inflated */
};

/* SQLite's side files, there while a recording is made and after its recorder was killed. */
#define DATABASE_LOG_SUFFIX "-wal"
#define DATABASE_INDEX_SUFFIX "-shm"
/* Both, ended by NULL. */
extern const char *const database_side_suffixes[];

/* Opens `path` as a plain file name, whatever it looks like. `parameters` are those of an SQLite URI. */
sqlite3 *database_open(const char *path, const char *parameters, int flags, struct error *error);

/* Fills `error` from the connection's last failure, with an errno value where there is one, and gives -1. */
int database_fail(sqlite3 *database, struct error *error);

int database_execute(sqlite3 *database, const char *sql, struct error *error);
sqlite3_stmt *database_prepare(sqlite3 *database, const char *sql, struct error *error);
/* Returns 1 for a row, 0 at the end, or -1. */
int database_step(sqlite3_stmt *statement, struct error *error);
/* Runs a statement that gives no rows, then resets it and sets its parameters to NULL. */
int database_run(sqlite3_stmt *statement, struct error *error);
/* The first column of the first row, or 0 if there is none. */
int database_query_number(sqlite3 *database, const char *sql, int64_t *value, struct error *error);
/* A column through text_clean; NULL is empty. */
void database_column_text(sqlite3_stmt *statement, int column, char *text, size_t size);

static inline void database_finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

#define AUTO_FINALIZE __attribute__((cleanup(database_finalize)))
