#include "views/prometheus/list_metrics.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    FADING_DIVISOR = 8,
    INTERVALS_PER_REPLACEMENT = 60,
    REPLACEMENTS_AT_ONCE = 16,
};

void list_metrics_deinit(struct list_metrics *metrics)
{
    VEC_FREE(&metrics->rows);
}

void list_metrics_advance(struct list_metrics *metrics)
{
    metrics->replacement_debt -= metrics->replacement_debt > 0;
    VEC_EACH(known, &metrics->rows)
        known->recent -= known->recent / FADING_DIVISOR;
}

static struct row_metrics *find(const struct list_metrics *metrics, const char *reason,
                                const struct list_row *row)
{
    VEC_EACH(known, &metrics->rows)
        if (row_is_same(&known->row, row) && text_equal(known->reason, reason))
            return known;
    return NULL;
}

static bool has_own_labels(const struct list_row *row)
{
    return row_has_address(row) || row->name[0];
}

/* Returns whether the row can have a series now. */
static bool make_room(struct list_metrics *metrics, const struct list_type *type, const struct list_row *row)
{
    const struct row_metrics *quietest = NULL;
    size_t taken = 0;
    VEC_EACH(known, &metrics->rows) {
        if (has_own_labels(&known->row)) {
            taken++;
            quietest = !quietest || known->recent < quietest->recent ? known : quietest;
        }
    }
    bool matters = row->amount >= type->metric.least_amount;
    if (taken < type->metric.most_series)
        return matters || row_has_address(row);
    if (!matters || !quietest || row->amount <= quietest->recent ||
        metrics->replacement_debt >= REPLACEMENTS_AT_ONCE * INTERVALS_PER_REPLACEMENT)
        return false;
    metrics->replacement_debt += INTERVALS_PER_REPLACEMENT;
    VEC_REMOVE(&metrics->rows, (size_t)(quietest - metrics->rows.items));
    return true;
}

static void add_row(struct list_metrics *metrics, const struct list_type *type, const char *reason,
                    struct list_row row)
{
    row.id = row_has_address(&row) ? row.id : 0;
    struct row_metrics *known = find(metrics, reason, &row);
    if (!known && has_own_labels(&row) && !make_room(metrics, type, &row)) {
        if (row_has_address(&row))
            return;
        row.name[0] = '\0';
        known = find(metrics, reason, &row);
    }
    if (!known) {
        known = VEC_ADD(&metrics->rows);
        TEXT_COPY(known->reason, reason);
        known->row = row;
        known->row.amount = 0;
    }
    known->row.amount = quantity_add(known->row.amount, row.amount);
    known->recent = quantity_add(known->recent, row.amount);
}

void list_metrics_add(struct list_metrics *metrics, const struct list_type *type, const char *reason,
                      const struct list *list)
{
    VEC_EACH(row, list)
        if (type->key != KEY_ADDRESS || row_has_address(row))
            add_row(metrics, type, reason, *row);
}

/* A device's name is the guest's to choose, and is not a label. */
void list_metrics_write(const struct list_metrics *metrics, const struct list_type *type,
                        struct series *series)
{
    VEC_EACH(known, &metrics->rows) {
        size_t mark = series->head.count;
        char address[TEXT_NUMBER_SIZE];
        if (known->reason[0])
            series_label(series, "reason", known->reason);
        series_label(series, "kind", row_kind_name(known->row.kind));
        if (type->key == KEY_ADDRESS) {
            TEXT_FORMAT(address, "0x%" PRIx64, known->row.id);
            series_label(series, "address", address);
        } else {
            series_label(series, "name", known->row.name);
        }
        (text_ends_with(type->figures[0], "_ns") ? series_seconds : series_count)(series, known->row.amount);
        series_unlabel(series, mark);
    }
}
