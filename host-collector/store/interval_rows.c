#include "store/interval_rows.h"

#include <jansson.h>

#include "analysis/figures.h"
#include "analysis/merge/merge.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "store/schema.h"

enum statement {
    FIND_WORD,
    INSERT_WORD,
    INSERT_IDENTITY,
    INSERT_VM,
    INSERT_TARGET,
    INSERT_LIST_ROW,
    STATEMENT_COUNT,
};

static const char find_word[] = "SELECT id FROM word WHERE text = ?";
static const char insert_word[] = "INSERT INTO word (text) VALUES (?)";
static const char insert_identity[] =
    "INSERT INTO identity (name, vm_id, uuid, exe, pid, vcpus, aliases)"
    " VALUES (?, ?, nullif(?, ''), nullif(?, ''), nullif(?, 0), nullif(?, 0), ?)";
/* These three are completed with the figures, which take the parameters after these. */
static const char insert_list_row[] = "INSERT INTO list_row (list, vm_row, target, reason, kind, id, name%s)"
                                      " VALUES (:list, :vm_row, :target, :reason, :kind, :id, :name%s)";
static const char insert_vm[] = "INSERT INTO vm_row (sample, identity, span_ns, agent, vpmu, vpmu_reason, "
                                "exits, exits_lost, event_names, counts, state, reasons%s)"
                                " VALUES (:sample, :identity, :span, :agent, :vpmu, :vpmu_reason, :exits, "
                                ":lost, :event_names, :counts, :state, :reasons%s)";
static const char insert_target[] =
    "INSERT INTO target_row (vm_row, name, kind, extra_ns, incomplete, method, method_reason, event_names, "
    "counts%s)"
    " VALUES (:vm_row, :name, :kind, :span, :incomplete, :method, :method_reason, :event_names, :counts%s)";

struct interval_rows {
    sqlite3 *database;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    struct merge *merge;
    struct map identities; /* from a hash of every field to the row's id */
    /* The first failure. Nothing is written after it, since SQLite may have ended the transaction. */
    bool failed;
    struct error error;
};

static sqlite3_stmt *prepare(sqlite3 *database, enum statement which, struct error *error)
{
    static const char *const sql[STATEMENT_COUNT] = {find_word, insert_word,   insert_identity,
                                                     insert_vm, insert_target, insert_list_row};
    char columns[FIGURE_COUNT * 64] = "", parameters[FIGURE_COUNT * 4] = "";
    for (int i = 0; which == INSERT_LIST_ROW && i < ROW_FIGURES; i++) {
        TEXT_APPEND(columns, ", figure%d", i);
        TEXT_APPEND(parameters, ", ?");
    }
    FIGURES_EACH(figure, SHOWN_IN_DATA, which == INSERT_TARGET) {
        if (which == INSERT_LIST_ROW)
            break;
        TEXT_APPEND(columns, ", %s", figure_shown_name(figure));
        TEXT_APPEND(parameters, ", ?");
    }
    char *text = sqlite3_mprintf(sql[which], columns, parameters);
    sqlite3_stmt *statement = database_prepare(database, text, error);
    sqlite3_free(text);
    return statement;
}

struct interval_rows *interval_rows_create(sqlite3 *database, struct error *error)
{
    struct interval_rows *rows = NEW(struct interval_rows);
    rows->database = database;
    rows->merge = merge_create(false);
    for (size_t i = 0; i < STATEMENT_COUNT; i++) {
        rows->statements[i] = prepare(database, i, error);
        if (!rows->statements[i]) {
            interval_rows_destroy(rows);
            return NULL;
        }
    }
    return rows;
}

void interval_rows_destroy(struct interval_rows *rows)
{
    if (!rows)
        return;
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(rows->statements[i]);
    merge_destroy(rows->merge);
    map_deinit(&rows->identities);
    free(rows);
}

/* Returns the new row's id. */
static uint64_t insert(struct interval_rows *rows, sqlite3_stmt *statement)
{
    if (!rows->failed && database_run(statement, &rows->error) < 0)
        rows->failed = true;
    return (uint64_t)sqlite3_last_insert_rowid(rows->database);
}

/* UNMEASURED for no text. */
static uint64_t word_id(struct interval_rows *rows, const char *text)
{
    if (!text || rows->failed)
        return UNMEASURED;
    sqlite3_stmt *find = rows->statements[FIND_WORD];
    sqlite3_bind_text(find, 1, text, -1, SQLITE_STATIC);
    int found = database_step(find, &rows->error);
    uint64_t id = found > 0 ? (uint64_t)sqlite3_column_int64(find, 0) : UNMEASURED;
    sqlite3_reset(find);
    rows->failed = found < 0;
    if (found)
        return id;
    sqlite3_bind_text(rows->statements[INSERT_WORD], 1, text, -1, SQLITE_STATIC);
    return insert(rows, rows->statements[INSERT_WORD]);
}

static void bind_aliases(sqlite3_stmt *row, int parameter, const struct vm_identity *vm)
{
    json_t *list = json_array();
    char alias[VM_NAME_SIZE];
    for (size_t cursor = 0; vm_next_alias(vm, &cursor, alias);)
        json_array_append_new(list, json_string(alias));
    sqlite3_bind_text(row, parameter, vm->has_aliases ? json_dumps(list, JSON_COMPACT) : NULL, -1, free);
    json_decref(list);
}

static uint64_t identity_id(struct interval_rows *rows, const struct vm_identity *vm)
{
    const char *texts[] = {vm->name, vm->id, vm->uuid, vm->exe};
    uint32_t numbers[] = {vm->pid, vm->vcpus};
    uint64_t hash = map_hash(MAP_HASH_START, numbers, sizeof numbers);
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        hash = map_hash(hash, texts[i], strlen(texts[i]) + 1);
    hash = map_hash(hash, vm->aliases, strlen(vm->aliases));
    uint64_t id = (uintptr_t)map_get(&rows->identities, hash);
    if (id)
        return id;

    sqlite3_stmt *row = rows->statements[INSERT_IDENTITY];
    int parameter = 1;
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        sqlite3_bind_text(row, parameter++, texts[i], -1, SQLITE_STATIC);
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        sqlite3_bind_int64(row, parameter++, numbers[i]);
    bind_aliases(row, parameter, vm);
    id = insert(rows, row);
    if (!rows->failed)
        map_put(&rows->identities, hash, (void *)(uintptr_t)id);
    return id;
}

/* A parameter that is not bound is NULL. */
static void bind_number(sqlite3_stmt *row, const char *parameter, uint64_t value)
{
    if (value != UNMEASURED)
        sqlite3_bind_int64(row, sqlite3_bind_parameter_index(row, parameter), (int64_t)value);
}

/* They are the row's last parameters. `target` is NULL for a VM's row. */
static void bind_figures(sqlite3_stmt *row, const struct vm_snapshot *vm,
                         const struct target_snapshot *target)
{
    int parameter = sqlite3_bind_parameter_index(row, target ? ":counts" : ":reasons");
    FIGURES_EACH(figure, SHOWN_IN_DATA, target != NULL) {
        uint64_t value = figure_value(figure, vm, target);
        parameter++;
        if (value != UNMEASURED)
            sqlite3_bind_int64(row, parameter, (int64_t)value);
    }
}

/* Takes the list. */
static char *list_text(json_t *list, size_t flags)
{
    char *text = json_array_size(list) ? json_dumps(list, JSON_COMPACT | flags) : NULL;
    json_decref(list);
    return text;
}

static void bind_list(sqlite3_stmt *row, const char *parameter, json_t *list)
{
    sqlite3_bind_text(row, sqlite3_bind_parameter_index(row, parameter), list_text(list, JSON_EMBED), -1,
                      free);
}

static void bind_events(struct interval_rows *rows, sqlite3_stmt *row, json_t *names, json_t *counts)
{
    AUTO_FREE char *text = list_text(names, 0);
    bind_number(row, ":event_names", word_id(rows, text));
    bind_list(row, ":counts", counts);
}

static json_t *number_json(uint64_t value)
{
    return value == UNMEASURED ? json_null() : json_integer((json_int_t)value);
}

static json_t *count_json(struct interval_rows *rows, const struct count *count)
{
    if (count->status == EVENT_COUNTED && count->coverage == 1)
        return number_json(count->value);
    return json_pack("[o,o,i]", number_json(count->value),
                     number_json(word_id(rows, event_status_name(count->status))),
                     (int)(count->coverage * 1e6 + 0.5));
}

/* `target` and `reason` may be NULL. */
static void add_list(struct interval_rows *rows, const struct list_type *type, uint64_t number,
                     uint64_t vm_row, const char *target, const char *reason, const struct list *list)
{
    sqlite3_stmt *row = rows->statements[INSERT_LIST_ROW];
    VEC_EACH(item, list) {
        bind_number(row, ":list", number);
        bind_number(row, ":vm_row", vm_row);
        bind_number(row, ":target", word_id(rows, target));
        bind_number(row, ":reason", word_id(rows, reason));
        bind_number(row, ":kind", word_id(rows, row_kind_name(item->kind)));
        sqlite3_bind_int64(row, sqlite3_bind_parameter_index(row, ":id"), (int64_t)item->id);
        bind_number(row, ":name", word_id(rows, item->name[0] ? item->name : NULL));
        int first = sqlite3_bind_parameter_index(row, ":name") + 1;
        for (int i = 0; i < ROW_FIGURES; i++)
            if (type->figures[i] && item->figures[i] != UNMEASURED)
                sqlite3_bind_int64(row, first + i, (int64_t)item->figures[i]);
        insert(rows, row);
    }
}

static void add_target(struct interval_rows *rows, uint64_t vm_row, const struct vm_snapshot *vm,
                       const struct target_snapshot *target)
{
    sqlite3_stmt *row = rows->statements[INSERT_TARGET];
    bind_number(row, ":vm_row", vm_row);
    bind_number(row, ":name", word_id(rows, target->name));
    bind_number(row, ":kind", word_id(rows, target_kind_name(target->kind)));
    bind_figures(row, NULL, target);
    if (target->span_ns != UNMEASURED)
        sqlite3_bind_int64(row, sqlite3_bind_parameter_index(row, ":span"),
                           (int64_t)(target->span_ns - vm->span_ns));
    bind_number(row, ":incomplete", word_id(rows, incomplete_name(target->incomplete)));
    bind_number(row, ":method", word_id(rows, counting_method_name(target->method)));
    bind_number(row, ":method_reason",
                word_id(rows, target->method_reason[0] ? target->method_reason : NULL));
    json_t *names = json_array(), *counts = json_array();
    VEC_EACH(event, &target->events) {
        json_array_append_new(names, json_string(event->name));
        json_array_append_new(counts, count_json(rows, &event->count));
    }
    bind_events(rows, row, names, counts);
    insert(rows, row);
    for (size_t i = 0; i < TARGET_LIST_COUNT; i++)
        add_list(rows, &target_lists[i], SCHEMA_TARGET_LISTS + i, vm_row, target->name, NULL,
                 &target->lists[i]);
}

static void bind_host(struct interval_rows *rows, sqlite3_stmt *row, const struct host_snapshot *host)
{
    json_t *names = json_array(), *counts = json_array();
    VEC_EACH(event, &host->events) {
        json_array_append_new(names, json_string(event->name));
        json_array_append_new(counts, count_json(rows, &event->guest));
        json_array_append_new(counts, count_json(rows, &event->host));
    }
    bind_events(rows, row, names, counts);
}

static void bind_exits(struct interval_rows *rows, sqlite3_stmt *row, const struct exits *exits)
{
    bind_number(row, ":exits", exits->total);
    bind_number(row, ":lost", exits->lost);
    json_t *reasons = json_array();
    VEC_EACH(reason, &exits->reasons) {
        json_array_append_new(reasons, number_json(word_id(rows, reason->name)));
        json_array_append_new(reasons, number_json(reason->count));
        json_array_append_new(reasons, number_json(reason->time_ns));
    }
    bind_list(row, ":reasons", reasons);
}

static void add_vm(struct interval_rows *rows, int64_t sample_id, const struct vm_snapshot *vm)
{
    sqlite3_stmt *row = rows->statements[INSERT_VM];
    bind_number(row, ":sample", (uint64_t)sample_id);
    bind_number(row, ":identity", identity_id(rows, &vm->vm));
    bind_number(row, ":span", vm->span_ns);
    bind_number(row, ":state", word_id(rows, vm_state_name(vm->vm.state)));
    bind_number(row, ":agent", word_id(rows, agent_status_name(vm->agent)));
    bind_number(row, ":vpmu", word_id(rows, vpmu_status_name(vm->vpmu.status)));
    bind_number(row, ":vpmu_reason", word_id(rows, vm->vpmu.reason[0] ? vm->vpmu.reason : NULL));
    bind_figures(row, vm, NULL);
    if (vm->has_host)
        bind_host(rows, row, &vm->host);
    if (vm->has_exits)
        bind_exits(rows, row, &vm->exits);

    uint64_t vm_row = insert(rows, row);
    VEC_EACH(target, &vm->targets)
        add_target(rows, vm_row, vm, target);
    for (size_t i = 0; i < HOST_LIST_COUNT; i++)
        add_list(rows, &host_lists[i], SCHEMA_HOST_LISTS + i, vm_row, NULL, NULL, &vm->host.lists[i]);
    for (size_t i = 0; i < GUEST_LIST_COUNT; i++)
        add_list(rows, &guest_lists[i], SCHEMA_GUEST_LISTS + i, vm_row, NULL, NULL, &vm->guest.lists[i]);
    VEC_EACH(reason, &vm->exits.reasons)
        add_list(rows, &reason_list, SCHEMA_REASON_LIST, vm_row, NULL, reason->name, &reason->details);
}

int interval_rows_add(struct interval_rows *rows, int64_t sample_id, const struct sample *sample,
                      struct error *error)
{
    VEC_EACH(vm, &sample->vms)
        identity_id(rows, &vm->vm);
    const struct snapshot *interval = merge_add(rows->merge, sample);
    VEC_EACH(vm, &interval->vms)
        add_vm(rows, sample_id, vm);
    if (rows->failed && error)
        *error = rows->error;
    return rows->failed ? -1 : 0;
}
