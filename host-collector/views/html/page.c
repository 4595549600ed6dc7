/* Chooses what fits on the page, and thins the intervals into points. */
#include <math.h>

#include "analysis/causes/answer.h"
#include "analysis/derived.h"
#include "analysis/merge/findings.h"
#include "analysis/merge/verdict.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/html/contents.h"

/* Upper bounds on what each part takes as HTML, in bytes. */
enum {
    PAGE_BYTES = 4900000,        /* less the style, the script and the heading */
    TEXT_BYTES = 3000000,        /* the most of that for what the totals say */
    PASSING_TEXT_BYTES = 400000, /* with the episodes */
    EDGE_BYTES = 11,
    ESCAPED_BYTE = 6,
    VM_BYTES = 5000,
    TARGET_BYTES = 600,
    FINDING_BYTES = 300,
    CHAIN_TEXT = 2000,
    POINT_BYTES = 36,
    /* A screen has no more pixels across. */
    POINTS_MAX = 2000,
};

static int by_cpu_time(const void *left, const void *right)
{
    const struct target_snapshot *a = *(const void *const *)left, *b = *(const void *const *)right;
    /* UNMEASURED wraps around to come last. */
    uint64_t a_ns = a->cpu_ns + 1, b_ns = b->cpu_ns + 1;
    return a_ns != b_ns ? (a_ns > b_ns ? -1 : 1) : strcmp(a->name, b->name);
}

static int by_findings(const void *left, const void *right)
{
    const struct vm_snapshot *a = ((const struct page_vm *)left)->total,
                             *b = ((const struct page_vm *)right)->total;
    int order = (b->findings.count > 0) - (a->findings.count > 0);
    return order ? order : strverscmp(a->vm.name, b->vm.name);
}

/* Whether any interval may have it. A total has no IPC if one of its intervals had none. */
static bool may_have(enum figure_id column, const struct vm_snapshot *vm,
                     const struct target_snapshot *target)
{
    if (column != FIGURE_ipc || !target)
        return !isnan(figure_rate(column, vm, target));
    VEC_EACH(event, &target->events)
        if (event->count.running_ns && derived_event_is(event, "cycles"))
            return true;
    return false;
}

/* A cause with less than this share of the active time, and less than this time, would not be seen. */
#define LEAST_DRAWN_SHARE 0.005
#define LEAST_DRAWN_NS (100 * NS_PER_MS)

static void choose_causes(struct page_vm *vm, size_t index)
{
    const struct delays *delays = &vm->targets.items[index]->delays;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        if (delays->ns[id] >= LEAST_DRAWN_NS ||
            derived_ratio(delays->ns[id], delays_active_ns(delays)) >= LEAST_DRAWN_SHARE)
            *VEC_ADD(&vm->series) =
                (struct chart_series){.column = FIRST_CAUSE_COLUMN + (int)id, .target = (int)index};
}

static size_t causes_size(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    struct answer answer;
    char advice[CAUSE_ADVICE_SIZE];
    answer_find(&answer, vm, target);
    size_t size = strlen(vm->vm.name) + (target ? strlen(target->name) : 0) + FINDING_BYTES / ESCAPED_BYTE;
    VEC_EACH(cause, &answer.causes)
        size += strlen(cause->message) + strlen(cause_advice(cause, &vm->vm, NULL, advice)) +
                FINDING_BYTES / ESCAPED_BYTE +
                (cause->is_problem && cause->id == CAUSE_upstream ? CHAIN_TEXT : 0);
    answer_deinit(&answer);
    return size;
}

/* Returns a bound on the size of its text. */
static size_t choose_series(struct page_vm *vm)
{
    const struct vm_snapshot *total = vm->total;
    VEC_EACH(target, &total->targets)
        VEC_PUSH(&vm->targets, target);
    VEC_SORT(&vm->targets, by_cpu_time);
    vm->targets.count = MIN(vm->targets.count, (size_t)PAGE_TARGETS_MAX);

    size_t text =
        (total->findings.count + PAGE_PASSING_MAX + 2) * strlen(total->vm.name) + strlen(total->vm.id);
    size_t bytes = VM_BYTES + (total->findings.count + PAGE_PASSING_MAX) * FINDING_BYTES;
    VEC_EACH(finding, &total->findings)
        text += strlen(finding->message);
    for (size_t index = 0; index < vm->targets.count; index++) {
        text += 2 * strlen(vm->targets.items[index]->name);
        bytes += TARGET_BYTES;
        FIGURES_EACH(figure, SHOWN_IN_CHART, true)
            if (may_have(figure->id, total, vm->targets.items[index]))
                *VEC_ADD(&vm->series) = (struct chart_series){.column = figure->id, .target = (int)index};
    }
    text += causes_size(total, NULL);
    for (size_t index = 0; index < MIN(vm->targets.count, (size_t)PAGE_STACKED_MAX); index++) {
        choose_causes(vm, index);
        text += causes_size(total, vm->targets.items[index]);
    }
    FIGURES_EACH(figure, SHOWN_IN_CHART, false)
        if (may_have(figure->id, total, NULL))
            *VEC_ADD(&vm->series) = (struct chart_series){.column = figure->id, .target = -1};
    return bytes + ESCAPED_BYTE * text;
}

static void page_vm_deinit(struct page_vm *vm)
{
    VEC_EACH(series, &vm->series) {
        free(series->points);
        free(series->detail);
        free(series->values);
    }
    free(vm->lost_at_point);
    VEC_EACH(found, &vm->passing)
        free(found->at_point);
    VEC_FREE(&vm->series);
    VEC_FREE(&vm->passing);
    VEC_FREE(&vm->targets);
}

/* Keeps the VMs whose text fits, and returns how many points each series can have. */
static size_t choose_vms(struct page *page, const struct snapshot *totals)
{
    VEC_EACH(total, &totals->vms)
        VEC_ADD(&page->vms)->total = total;
    VEC_SORT(&page->vms, by_findings);
    size_t kept = 0, text_bytes = 0, rows = 1;
    VEC_EACH(vm, &page->vms) {
        size_t bytes = choose_series(vm);
        if (text_bytes + bytes > TEXT_BYTES) {
            page_vm_deinit(vm);
            break;
        }
        kept++;
        text_bytes += bytes;
        /* The marks of passing findings take a byte a point each, less than one more series. */
        rows += vm->series.count + 1;
    }
    page->vms_left_out = page->vms.count - kept;
    page->vms.count = kept;
    size_t room = PAGE_BYTES - PASSING_TEXT_BYTES - text_bytes;
    size_t detail_bytes = (rows + EDGE_BYTES) * page->span.intervals;
    page->has_detail = page->span.intervals > MIN(room / POINT_BYTES / rows, (size_t)POINTS_MAX) &&
                       detail_bytes <= room / 3 * 2;
    return MIN((room - page->has_detail * detail_bytes) / POINT_BYTES / rows, (size_t)POINTS_MAX);
}

static int costliest_first(const void *left, const void *right)
{
    const struct episode *one = ((const struct page_episode *)left)->episode,
                         *other = ((const struct page_episode *)right)->episode;
    return one->cause.ns != other->cause.ns
               ? (one->cause.ns < other->cause.ns ? 1 : -1)
               : (one->from_ns > other->from_ns) - (one->from_ns < other->from_ns);
}

static void choose_episodes(struct page *page)
{
    VEC_EACH(vm, &page->vms) {
        const episode_vec *episodes = episodes_finish(page->scene.episodes, vm->total);
        VEC_EACH(episode, episodes)
            if (verdict_episode_leads(episodes, episode))
                VEC_PUSH(&page->episodes, ((struct page_episode){vm, episode}));
    }
    VEC_SORT(&page->episodes, costliest_first);
    size_t kept = 0;
    for (; kept < MIN(page->episodes.count, (size_t)PAGE_EPISODES_MAX) &&
           page->passing_text_bytes < PASSING_TEXT_BYTES / 2;
         kept++) {
        const struct page_episode *each = &page->episodes.items[kept];
        page->passing_text_bytes +=
            FINDING_BYTES + ESCAPED_BYTE * (strlen(each->vm->total->vm.name) + strlen(each->episode->target) +
                                            strlen(each->episode->cause.message));
    }
    page->episodes_left_out = page->episodes.count - kept;
    page->episodes.count = kept;
}

static uint64_t key_of(const struct vm_snapshot *vm)
{
    return map_hash(MAP_HASH_START, vm->vm.id, strlen(vm->vm.id));
}

struct page *page_create(struct scene scene, struct page_span span)
{
    struct page *page = NEW(struct page);
    page->span = span;
    page->scene = scene;
    size_t most_points = choose_vms(page, scene.totals);
    choose_episodes(page);
    page->intervals_per_point = (span.intervals - 1) / MAX(most_points, 1) + 1;
    page->point_count = (span.intervals - 1) / page->intervals_per_point + 1;
    page->ends_ns =
        memory_allocate(page->has_detail ? span.intervals : page->point_count, sizeof *page->ends_ns);
    VEC_EACH(vm, &page->vms) {
        map_put(&page->by_id, key_of(vm->total), vm);
        VEC_EACH(series, &vm->series) {
            series->points = memory_allocate(page->point_count, sizeof *series->points);
            if (!page->has_detail)
                continue;
            series->detail = memset(memory_allocate(span.intervals + 1, 1), ' ', span.intervals);
            series->values = memory_allocate(page->intervals_per_point, sizeof *series->values);
        }
    }
    return page;
}

void page_destroy(struct page *page)
{
    VEC_EACH(vm, &page->vms)
        page_vm_deinit(vm);
    VEC_FREE(&page->vms);
    VEC_FREE(&page->episodes);
    map_deinit(&page->by_id);
    free(page->ends_ns);
    free(page);
}

/* Of the interval with that index. */
static void add_value(const struct page *page, struct chart_series *series, size_t index,
                      const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    struct point *point = &series->points[index / page->intervals_per_point];
    int column = series->column;
    int cause = target ? column - FIRST_CAUSE_COLUMN : -1;
    double value = cause >= 0 ? delays_cpus(&target->delays, cause) : figure_rate(column, vm, target);
    if (!isfinite(value))
        return;
    if (page->has_detail) {
        series->detail[index] = DETAIL_FIRST;
        series->values[index % page->intervals_per_point] = (float)value;
    }
    double weight = fmax((double)(cause >= 0 ? target->delays.span_ns
                                  : target   ? target->span_ns
                                             : vm->span_ns),
                         1);
    point->sum += value * weight;
    point->weight += weight;
    point->least = point->measured ? fminf(point->least, (float)value) : (float)value;
    point->most = fmaxf(point->most, (float)value);
    point->measured++;
    if (cause >= 0 ? delays_is_estimate(&target->delays, cause) : figure_is_estimate(column, vm, target))
        point->flags |= POINT_ESTIMATE;
    if (target && target->incomplete != INCOMPLETE_NONE)
        point->flags |= POINT_LOW;
}

static struct passing_finding *passing_finding_of(struct page *page, struct page_vm *vm,
                                                  const struct finding *finding, uint64_t wall_ns)
{
    VEC_EACH(found, &vm->passing)
        if (text_equal(found->first.code, finding->code))
            return found;
    if (vm->passing.count == PAGE_PASSING_MAX)
        return NULL;
    struct passing_finding *found = VEC_ADD(&vm->passing);
    found->first = *finding;
    found->first_wall_ns = wall_ns;
    found->at_point = memory_allocate(page->point_count, sizeof *found->at_point);
    page->passing_text_bytes += ESCAPED_BYTE * strlen(finding->message);
    if (page->passing_text_bytes > PASSING_TEXT_BYTES)
        found->first.message[0] = '\0';
    return found;
}

static void add_values(const struct page *page, struct page_vm *vm, const struct vm_snapshot *interval,
                       size_t index)
{
    VEC_EACH(series, &vm->series) {
        const struct target_snapshot *target =
            series->target < 0 ? NULL : vm_snapshot_target(interval, vm->targets.items[series->target]->name);
        if (target || series->target < 0)
            add_value(page, series, index, interval, target);
    }
}

static void finish_detail(const struct page *page, struct chart_series *series, size_t place)
{
    const struct point *point = &series->points[place];
    char *detail = series->detail + place * page->intervals_per_point;
    for (size_t i = 0; i < page->intervals_per_point && detail[i] && point->most > point->least; i++)
        if (detail[i] != ' ')
            detail[i] = (char)(DETAIL_FIRST + lroundf(DETAIL_STEPS * (series->values[i] - point->least) /
                                                      (point->most - point->least)));
}

/* The merge judges only totals, in which a bad minute of an hour does not show. */
static void add_findings(struct page *page, struct page_vm *vm, const struct vm_snapshot *interval,
                         size_t point)
{
    struct vm_snapshot judged = *interval;
    memset(&judged.findings, 0, sizeof judged.findings);
    findings_judge(&judged);
    VEC_EACH(finding, &judged.findings) {
        struct passing_finding *found = passing_finding_of(page, vm, finding, interval->wall_ns);
        if (!found || found->last_interval == page->intervals_added)
            continue;
        found->last_interval = page->intervals_added;
        found->intervals++;
        found->at_point[point] = true;
    }
    VEC_FREE(&judged.findings);
}

void page_add(struct page *page, const struct snapshot *interval, uint64_t elapsed_ns)
{
    size_t index = page->intervals_added++, point = index / page->intervals_per_point;
    page->ends_ns[page->has_detail ? index : point] = elapsed_ns;
    VEC_EACH(vm, &interval->vms) {
        struct page_vm *shown = map_get(&page->by_id, key_of(vm));
        if (!shown)
            continue;
        add_values(page, shown, vm, index);
        add_findings(page, shown, vm, point);
        if (vm->agent == AGENT_LOST && !shown->lost_at_point)
            shown->lost_at_point = memory_allocate(page->point_count, sizeof *shown->lost_at_point);
        if (vm->agent == AGENT_LOST)
            shown->lost_at_point[point] = true;
    }
    if (page->has_detail &&
        ((index + 1) % page->intervals_per_point == 0 || index + 1 == page->span.intervals))
        VEC_EACH(vm, &page->vms)
            VEC_EACH(series, &vm->series)
                finish_detail(page, series, point);
}
