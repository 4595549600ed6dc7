#include "wire/list_codec.h"

#include "base/text.h"

static Vmperf__Reading__Row **encode_rows(struct wire_arena *arena, const struct list_type *type,
                                          const struct list *list, size_t *count)
{
    Vmperf__Reading__Row **items =
        wire_allocate_messages(arena, &vmperf__reading__row__descriptor, list->count);
    VEC_EACH(row, list) {
        Vmperf__Reading__Row *item = items[(*count)++];
        item->kind = (Vmperf__Reading__Row__Kind)row->kind;
        item->pid = (uint32_t)row->id;
        item->name = wire_text(row->name);
        item->amount = row->amount;
        item->figures = wire_allocate_messages(arena, &vmperf__reading__figure__descriptor, ROW_FIGURES - 1);
        for (size_t i = 1; i < ROW_FIGURES; i++) {
            if (!type->figures[i] || row->figures[i] == UNMEASURED)
                continue;
            item->figures[item->n_figures]->name = (char *)type->figures[i];
            item->figures[item->n_figures++]->value = row->figures[i];
        }
    }
    return items;
}

/* The one list that is fixed has a field of its own. */
static Vmperf__Reading__List **encode_lists(struct wire_arena *arena, const struct list_type *types,
                                            const struct list *lists, size_t count, size_t *encoded)
{
    Vmperf__Reading__List **items = wire_allocate_messages(arena, &vmperf__reading__list__descriptor, count);
    for (size_t i = 0; i < count; i++) {
        if (types[i].is_fixed || !lists[i].is_measured)
            continue;
        Vmperf__Reading__List *item = items[(*encoded)++];
        item->name = (char *)types[i].name;
        item->rows = encode_rows(arena, &types[i], &lists[i], &item->n_rows);
    }
    return items;
}

void guest_lists_encode(struct wire_arena *arena, const struct guest_reading *reading,
                        Vmperf__Reading *message)
{
    message->lists = encode_lists(arena, guest_lists, reading->lists, GUEST_LIST_COUNT, &message->n_lists);
}

void lists_encode(struct wire_arena *arena, const struct target_reading *target,
                  Vmperf__Reading__Target *message)
{
    message->waited_for = encode_rows(arena, &target_lists[TARGET_LIST_waited_for], &target->waited_for,
                                      &message->n_waited_for);
    message->lists = encode_lists(arena, target_lists, target->lists, TARGET_LIST_COUNT, &message->n_lists);
}

static uint64_t find_figure(const Vmperf__Reading__Row *item, const char *name)
{
    for (size_t i = 0; name && i < item->n_figures; i++)
        if (text_equal(item->figures[i]->name, name))
            return MIN(item->figures[i]->value, QUANTITY_MAX);
    return UNMEASURED;
}

/* A guest can blame nothing outside itself. */
static bool is_of_guest(enum row_kind kind)
{
    return kind == ROW_GUEST_PROCESS || kind == ROW_CGROUP || kind == ROW_DEVICE || kind == ROW_LIMIT ||
           kind == ROW_BALLOON || kind == ROW_THREAD || kind == ROW_ADDRESS || kind == ROW_FUNCTION;
}

static void decode_rows(const struct list_type *type, Vmperf__Reading__Row *const *items, size_t count,
                        struct list *list)
{
    list->is_measured = true;
    for (size_t i = 0; i < MIN(count, (size_t)LIST_ROWS_MAX); i++) {
        const Vmperf__Reading__Row *item = items[i];
        struct list_row row = {(enum row_kind)item->kind, item->pid,
                               .amount = MIN(item->amount, QUANTITY_MAX)};
        wire_clean_text(row.name, sizeof row.name, item->name);
        for (size_t figure = 1; figure < ROW_FIGURES; figure++)
            row.figures[figure] = find_figure(item, type->figures[figure]);
        if (is_of_guest(row.kind))
            list_add(list, &row, LIST_ROWS_MAX + 1);
    }
}

static void decode_lists(Vmperf__Reading__List *const *items, size_t item_count,
                         const struct list_type *types, struct list *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t n = 0; !types[i].is_fixed && !lists[i].is_measured && n < item_count; n++)
            if (text_equal(items[n]->name, types[i].name))
                decode_rows(&types[i], items[n]->rows, items[n]->n_rows, &lists[i]);
}

void guest_lists_decode(const Vmperf__Reading *message, struct guest_reading *reading)
{
    decode_lists(message->lists, message->n_lists, guest_lists, reading->lists, GUEST_LIST_COUNT);
}

void lists_decode(const Vmperf__Reading__Target *message, struct target_reading *target)
{
    if (target->queued_ns != UNMEASURED)
        decode_rows(&target_lists[TARGET_LIST_waited_for], message->waited_for, message->n_waited_for,
                    &target->waited_for);
    decode_lists(message->lists, message->n_lists, target_lists, target->lists, TARGET_LIST_COUNT);
}
