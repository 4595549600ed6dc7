#include "store/database.h"

#include <errno.h>

#include "base/text.h"

const char *const database_side_suffixes[] = {DATABASE_LOG_SUFFIX, DATABASE_INDEX_SUFFIX, NULL};

sqlite3 *database_open(const char *path, const char *parameters, int flags, struct error *error)
{
    sqlite3_str *builder = sqlite3_str_new(NULL);
    sqlite3_str_appendall(builder, path[0] == '/' ? "file:" : "file:./");
    for (const char *next = path; *next; next++)
        sqlite3_str_appendf(builder, "%%%02x", (unsigned char)*next);
    sqlite3_str_appendf(builder, "?%s", parameters);
    char *uri = sqlite3_str_finish(builder);

    sqlite3 *database = NULL;
    int result = uri ? sqlite3_open_v2(uri, &database, flags | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL)
                     : SQLITE_NOMEM;
    sqlite3_free(uri);
    if (result == SQLITE_OK)
        return database;
    database_fail(database, error);
    sqlite3_close(database);
    return NULL;
}

int database_fail(sqlite3 *database, struct error *error)
{
    int result = sqlite3_errcode(database);
    bool from_system = result == SQLITE_IOERR || result == SQLITE_CANTOPEN;
    int code = result == SQLITE_FULL ? ENOSPC : from_system ? sqlite3_system_errno(database) : 0;
    /* The message may quote names from the file. */
    char message[256];
    TEXT_CLEAN(message, sqlite3_errmsg(database));
    return error_errno(error, code, "%s", message);
}

int database_execute(sqlite3 *database, const char *sql, struct error *error)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : database_fail(database, error);
}

sqlite3_stmt *database_prepare(sqlite3 *database, const char *sql, struct error *error)
{
    sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK)
        database_fail(database, error);
    return statement;
}

int database_step(sqlite3_stmt *statement, struct error *error)
{
    int result = sqlite3_step(statement);
    if (result != SQLITE_ROW && result != SQLITE_DONE)
        return database_fail(sqlite3_db_handle(statement), error);
    return result == SQLITE_ROW;
}

int database_run(sqlite3_stmt *statement, struct error *error)
{
    int result = database_step(statement, error);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return result < 0 ? -1 : 0;
}

int database_query_number(sqlite3 *database, const char *sql, int64_t *value, struct error *error)
{
    AUTO_FINALIZE sqlite3_stmt *query = database_prepare(database, sql, error);
    int found = query ? database_step(query, error) : -1;
    *value = found > 0 ? sqlite3_column_int64(query, 0) : 0;
    return found < 0 ? -1 : 0;
}

void database_column_text(sqlite3_stmt *statement, int column, char *text, size_t size)
{
    const char *value = (const char *)sqlite3_column_text(statement, column);
    text_clean(text, size, value ? value : "");
}
