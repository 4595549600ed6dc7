#include "model/lists.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define LIST_TYPE(list, ...) {.name = #list, __VA_ARGS__}

const struct list_type host_lists[HOST_LIST_COUNT] = {
#define HOST_LIST(...) LIST_TYPE(__VA_ARGS__),
#include "model/lists.def"
};

const struct list_type guest_lists[GUEST_LIST_COUNT] = {
#define GUEST_LIST(...) LIST_TYPE(__VA_ARGS__),
#include "model/lists.def"
};

const struct list_type target_lists[TARGET_LIST_COUNT] = {
#define TARGET_LIST(...) LIST_TYPE(__VA_ARGS__),
#include "model/lists.def"
};

#define REASON_LIST(...) const struct list_type reason_list = LIST_TYPE(__VA_ARGS__);
#include "model/lists.def"

const char *row_kind_name(enum row_kind kind)
{
    static const char *const names[ROW_KIND_COUNT] = {
        "unknown",       "vm",      "process", "kernel",  "own-vcpu", "own-vmm",         "quota",
        "guest-process", "cgroup",  "msr",     "port",    "mmio",     "system-register", "device",
        "limit",         "balloon", "thread",  "address", "function"};
    return names[kind];
}

bool row_is_same(const struct list_row *one, const struct list_row *other)
{
    return one->kind == other->kind && one->id == other->id &&
           (row_has_address(one) || text_equal(one->name, other->name));
}

void row_name_path(struct list_row *row, const char *path)
{
    bool fits = TEXT_CLEAN(row->name, path);
    for (const char *end = path; !fits;) {
        end = strchrnul(end + 1, '/');
        fits = text_clean(stpcpy(row->name, "..."), sizeof row->name - strlen("..."), end);
    }
}

static struct list_row *find(const struct list *list, const struct list_row *wanted)
{
    VEC_EACH(row, list)
        if (row_is_same(row, wanted))
            return row;
    return NULL;
}

/* Rows mostly keep their places from one reading to the next. */
static struct list_row *find_near(const struct list *list, const struct list_row *wanted, size_t place)
{
    return place < list->count && row_is_same(&list->items[place], wanted) ? &list->items[place]
                                                                           : find(list, wanted);
}

/* Whether any cumulative figure that both have is higher in `one`. */
static bool exceeds(const struct list_row *one, const struct list_row *other)
{
    for (size_t i = 0; i < ROW_FIRST_LEVEL; i++)
        if (one->figures[i] != UNMEASURED && one->figures[i] > other->figures[i])
            return true;
    return false;
}

static struct list_row row_between(const struct list_row *before, const struct list_row *now)
{
    struct list_row rise = *now;
    for (size_t i = 0; i < ROW_FIRST_LEVEL; i++)
        rise.figures[i] = quantity_rise(before->figures[i], now->figures[i]);
    return rise;
}

static void add_figures(struct list_row *sum, const struct list_row *part)
{
    for (size_t i = 0; i < ROW_FIGURES; i++)
        sum->figures[i] =
            i < ROW_FIRST_LEVEL ? quantity_add(sum->figures[i], part->figures[i]) : part->figures[i];
}

void list_add(struct list *list, const struct list_row *part, size_t most)
{
    struct list_row *row = find(list, part), rest;
    if (!row && list->count + 1 >= most) {
        rest = (struct list_row){0};
        for (size_t i = 0; i < ROW_FIGURES; i++)
            rest.figures[i] = i < ROW_FIRST_LEVEL ? part->figures[i] : UNMEASURED;
        part = &rest;
        row = find(list, part);
    }
    if (!row) {
        VEC_PUSH(list, *part);
        return;
    }
    add_figures(row, part);
    if (part->name[0] && row_has_address(row))
        TEXT_COPY(row->name, part->name);
}

void list_add_by_name(struct list *list, const struct list_row *part)
{
    VEC_EACH(row, list) {
        if (row->kind == part->kind && text_equal(row->name, part->name)) {
            add_figures(row, part);
            return;
        }
    }
    list_add(list, part, LIST_ROWS_MAX);
}

static int largest_first(const void *left, const void *right)
{
    const struct list_row *one = left, *other = right;
    if (one->amount != other->amount)
        return one->amount > other->amount ? -1 : 1;
    return one->id != other->id ? (one->id > other->id) - (one->id < other->id)
                                : strcmp(one->name, other->name);
}

void list_sort(struct list *list)
{
    VEC_SORT(list, largest_first);
}

void list_drop_idle(struct list *list, struct list *before)
{
    for (size_t i = list->count > LIST_ROWS_MAX / 2 ? list->count : 0; i > 0; i--) {
        const struct list_row *earlier = find(before, &list->items[i - 1]);
        if (earlier && !exceeds(&list->items[i - 1], earlier))
            VEC_REMOVE(list, i - 1);
    }
    VEC_FREE(before);
    *before = *list;
    VEC_UNSHARE(before);
}

struct list list_take_rises(struct list *last, struct list now)
{
    struct list rises = {.is_measured = now.is_measured};
    VEC_EACH(row, &now) {
        const struct list_row *earlier = find_near(last, row, (size_t)(row - now.items));
        if (earlier && !exceeds(earlier, row))
            VEC_PUSH(&rises, row_between(earlier, row));
    }
    VEC_FREE(last);
    *last = now;
    return rises;
}

void list_total_deinit(struct list_total *total)
{
    VEC_FREE(&total->rows);
    VEC_FREE(&total->before);
}

void list_add_holder(struct list *list, const struct list_row *holder)
{
    if (!exceeds(holder, &(struct list_row){0}))
        return;
    if (holder->kind == ROW_PROCESS)
        list_add_by_name(list, holder);
    else
        list_add(list, holder, LIST_ROWS_MAX);
}

void list_total_add(struct list_total *total, const struct list_row *part)
{
    if (exceeds(part, &(struct list_row){0}))
        list_add(&total->rows, part, LIST_ROWS_MAX);
}

void list_total_read(struct list_total *total, bool is_measured, struct list *reading)
{
    list_drop_idle(&total->rows, &total->before);
    VEC_FREE(reading);
    *reading = total->rows;
    VEC_UNSHARE(reading);
    reading->is_measured = is_measured;
}

void lists_release(struct list *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        VEC_FREE(&lists[i]);
}

void lists_unshare(struct list *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        VEC_UNSHARE(&lists[i]);
}

static struct list list_between(const struct list *before, const struct list *now)
{
    struct list rises = {.is_measured = now->is_measured};
    VEC_EACH(row, now) {
        const struct list_row *earlier = find_near(before, row, (size_t)(row - now->items));
        struct list_row rise = earlier && earlier->amount <= row->amount ? row_between(earlier, row) : *row;
        if (exceeds(&rise, &(struct list_row){0}))
            VEC_PUSH(&rises, rise);
    }
    list_sort(&rises);
    return rises;
}

void lists_between(struct list *rises, const struct list *before, const struct list *now, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rises[i] = list_between(&before[i], &now[i]);
}

void lists_add(struct list *sums, const struct list *parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sums[i].is_measured |= parts[i].is_measured;
        VEC_EACH(part, &parts[i])
            list_add(&sums[i], part, LIST_TOTAL_ROWS_MAX);
    }
}

void lists_sort(struct list *lists, size_t count)
{
    for (size_t i = 0; i < count; i++)
        list_sort(&lists[i]);
}
