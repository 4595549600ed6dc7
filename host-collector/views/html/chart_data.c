#include <inttypes.h>

#include "base/clock.h"
#include "views/html/contents.h"
#include "views/markup/markup.h"

/* null, a value, or [mean, least, most, flags]. */
static void write_point(FILE *out, const struct point *point, size_t intervals)
{
    unsigned flags = point->flags | (point->measured < intervals ? POINT_PARTIAL : 0);
    if (!point->measured)
        fputs("null", out);
    else if (point->least == point->most && !flags)
        fprintf(out, "%.4g", point->most);
    else
        fprintf(out, "[%.4g,%.4g,%.4g,%u]", point->sum / point->weight, point->least, point->most, flags);
}

static const char *comma(const void *item, const void *first)
{
    return item == first ? "" : ",";
}

static void write_series(FILE *out, const struct page *page, const struct chart_series *series)
{
    fprintf(out, "{\"column\":\"%s\",\"target\":%d,\"points\":[",
            series->column < FIRST_CAUSE_COLUMN ? figure_table[series->column].rate.key
                                                : cause_table[series->column - FIRST_CAUSE_COLUMN].code,
            series->target);
    for (size_t i = 0; i < page->point_count; i++) {
        fputs(i ? "," : "", out);
        write_point(out, &series->points[i],
                    MIN(page->intervals_per_point, page->span.intervals - i * page->intervals_per_point));
    }
    fprintf(out, "],\"detail\":\"%s\"}", page->has_detail ? series->detail : "");
}

static void write_marks(FILE *out, const struct page *page, const bool *at_point)
{
    fputc('"', out);
    for (size_t i = 0; at_point && i < page->point_count; i++)
        fputc(at_point[i] ? '1' : '0', out);
    fputc('"', out);
}

static void write_vm(FILE *out, const struct page *page, const struct page_vm *vm)
{
    fputs("{\"targets\":[", out);
    VEC_EACH(target, &vm->targets) {
        fputs(comma(target, vm->targets.items), out);
        markup_script_string(out, (*target)->name);
    }
    fputs("],\"findings\":[", out);
    VEC_EACH(found, &vm->passing) {
        fprintf(out, "%s{\"code\":\"%s\",\"at\":", comma(found, vm->passing.items), found->first.code);
        write_marks(out, page, found->at_point);
        fputc('}', out);
    }
    fputs("],\"lost\":", out);
    write_marks(out, page, vm->lost_at_point);
    fputs(",\"series\":[", out);
    VEC_EACH(series, &vm->series) {
        fputs(comma(series, vm->series.items), out);
        write_series(out, page, series);
    }
    fputs("]}", out);
}

static void write_charts(FILE *out)
{
    const char *separator = "";
    for (int of_target = 1; of_target >= 0; of_target--) {
        FIGURES_EACH(figure, SHOWN_IN_CHART, of_target) {
            fprintf(out,
                    "%s{\"column\":\"%s\",\"ofTargets\":%s,\"stacked\":false,\"format\":\"%s\",\"least\":%g,"
                    "\"title\":",
                    separator, figure->rate.key, of_target ? "true" : "false",
                    rate_unit_name(figure->rate.unit), figure->chart.least);
            markup_script_string(out, figure->chart.title);
            fputs(",\"unit\":", out);
            markup_script_string(out, figure->chart.unit);
            fputc('}', out);
            separator = ",";
        }
    }
    /* From the bottom of the stack. */
    for (int id = CAUSE_COUNT; id-- > 0;) {
        if (!cause_is_active(id))
            continue;
        fprintf(out,
                ",{\"column\":\"%s\",\"ofTargets\":true,\"stacked\":true,\"format\":\"cpus\",\"least\":0.1,"
                "\"unit\":\"threads\",\"title\":",
                cause_table[id].code);
        markup_script_string(out, cause_table[id].label);
        fputc('}', out);
    }
}

void chart_data_write(FILE *out, const struct page *page)
{
    /*
     * Point N lies between edges N * group and (N + 1) * group. Times are in milliseconds; `origin` and the
     * gaps count from the Unix epoch.
     */
    fprintf(out, "{\"origin\":%" PRIu64 ",\"edges\":[%" PRIu64,
            quantity_rise(page->span.elapsed_ns, page->span.wall_ns) / NS_PER_MS,
            page->span.elapsed_ns / NS_PER_MS);
    for (size_t i = 0; i < (page->has_detail ? page->span.intervals : page->point_count); i++)
        fprintf(out, ",%" PRIu64, page->ends_ns[i] / NS_PER_MS);
    fprintf(out, "],\"group\":%zu,\"gaps\":[", page->has_detail ? page->intervals_per_point : 1);
    VEC_EACH(gap, page->span.gaps)
        fprintf(out, "%s[%" PRIu64 ",%" PRIu64 "]", comma(gap, page->span.gaps->items),
                gap->from_ns / NS_PER_MS, gap->to_ns / NS_PER_MS);
    fputs("],\"charts\":[", out);
    write_charts(out);
    fputs("],\"vms\":[", out);
    VEC_EACH(vm, &page->vms) {
        fputs(comma(vm, page->vms.items), out);
        write_vm(out, page, vm);
    }
    fputs("]}", out);
}
