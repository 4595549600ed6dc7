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

void lists_encode(struct wire_arena *arena, const struct target_reading *target,
                  Vmperf__Reading__Target *message)
{
    message->lists = wire_allocate_messages(arena, &vmperf__reading__list__descriptor, TARGET_LIST_COUNT);
    for (size_t i = 0; i < TARGET_LIST_COUNT; i++) {
        const struct list_type *type = &target_lists[i];
        if (type->is_fixed) {
            message->waited_for = encode_rows(arena, type, &target->lists[i], &message->n_waited_for);
        } else if (target->lists[i].is_measured) {
            Vmperf__Reading__List *item = message->lists[message->n_lists++];
            item->name = (char *)type->name;
            item->rows = encode_rows(arena, type, &target->lists[i], &item->n_rows);
        }
    }
}

static uint64_t find_figure(const Vmperf__Reading__Row *item, const char *name)
{
    for (size_t i = 0; name && i < item->n_figures; i++)
        if (text_equal(item->figures[i]->name, name))
            return MIN(item->figures[i]->value, QUANTITY_MAX);
    return UNMEASURED;
}

/* A guest can blame only its own processes and cgroups. */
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
        if (row.kind == ROW_GUEST_PROCESS || row.kind == ROW_CGROUP)
            list_add(list, &row, LIST_ROWS_MAX + 1);
    }
}

void lists_decode(const Vmperf__Reading__Target *message, struct target_reading *target)
{
    for (size_t i = 0; i < TARGET_LIST_COUNT; i++) {
        const struct list_type *type = &target_lists[i];
        struct list *list = &target->lists[i];
        if (type->is_fixed && target->queued_ns != UNMEASURED)
            decode_rows(type, message->waited_for, message->n_waited_for, list);
        for (size_t n = 0; !type->is_fixed && !list->is_measured && n < message->n_lists; n++)
            if (text_equal(message->lists[n]->name, type->name))
                decode_rows(type, message->lists[n]->rows, message->lists[n]->n_rows, list);
    }
}
