#include "store/schema.h"

#include <string.h>

#include "analysis/figures.h"
#include "base/text.h"

extern const char store_schema[];

/* The released views have the fixed figures in their middle, so the named ones have a place of their own at
 * the end. */
static const struct {
    const char *name;
    bool of_target;
    enum figure_storage storage;
} placeholders[] = {
    {"$fixed_vm_figures", false, STORAGE_FIXED},
    {"$named_vm_figures", false, STORAGE_NAMED},
    {"$fixed_target_figures", true, STORAGE_FIXED},
    {"$named_target_figures", true, STORAGE_NAMED},
};

/* Appends what the start of the text stands for, and returns the rest. */
static const char *expand(sqlite3_str *sql, const char *text)
{
    for (size_t i = 0; i < ARRAY_COUNT(placeholders); i++) {
        if (!text_after(text, placeholders[i].name))
            continue;
        FIGURES_EACH(figure, SHOWN_IN_DATA, placeholders[i].of_target)
            if (figure_fields[figure->id].storage == placeholders[i].storage)
                sqlite3_str_appendf(sql, ", %s", figure_shown_name(figure));
        return text_after(text, placeholders[i].name);
    }
    const char *rest = text_after(text, "$row_figures");
    for (int i = 0; rest && i < ROW_FIGURES; i++)
        sqlite3_str_appendf(sql, ", figure%d", i);
    if (!rest)
        sqlite3_str_appendchar(sql, 1, *text);
    return rest ? rest : text + 1;
}

static void add_list_view(sqlite3_str *sql, const struct list_type *type, int number, const char *owner)
{
    static const char *const keys[] = {[KEY_NAME] = "name",
                                       [KEY_PROCESS] = "kind, name, nullif(id, 0) AS pid",
                                       [KEY_ADDRESS] = "kind, printf('0x%x', id) AS address, name"};
    sqlite3_str_appendf(sql, "CREATE VIEW %s AS SELECT time, elapsed, seconds, vm, vm_id, %s%s", type->view,
                        owner, keys[type->key]);
    for (int i = 0; i < ROW_FIGURES; i++)
        if (type->figures[i])
            sqlite3_str_appendf(sql, ", figure%d AS %s", i, type->figures[i]);
    sqlite3_str_appendf(sql, " FROM list_span WHERE list = %d;\n", number);
}

int schema_create(sqlite3 *database, struct error *error)
{
    sqlite3_str *builder = sqlite3_str_new(database);
    for (const char *text = store_schema; *text;)
        text = expand(builder, text);
    for (int i = 0; i < HOST_LIST_COUNT; i++)
        add_list_view(builder, &host_lists[i], SCHEMA_HOST_LISTS + i, "");
    for (int i = 0; i < GUEST_LIST_COUNT; i++)
        add_list_view(builder, &guest_lists[i], SCHEMA_GUEST_LISTS + i, "");
    for (int i = 0; i < TARGET_LIST_COUNT; i++)
        add_list_view(builder, &target_lists[i], SCHEMA_TARGET_LISTS + i, "target, ");
    add_list_view(builder, &reason_list, SCHEMA_REASON_LIST, "reason, ");
    char *sql = sqlite3_str_finish(builder);
    int result = sql ? database_execute(database, sql, error) : error_set(error, "out of memory");
    sqlite3_free(sql);
    return result;
}
