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

static void write_series(FILE *out, const struct page *page, const struct series *series)
{
    fprintf(out, "{\"column\":\"%s\",\"target\":%d,\"points\":[", column_get(series->column)->key,
            series->target);
    for (size_t i = 0; i < page->point_count; i++) {
        fputs(i ? "," : "", out);
        write_point(out, &series->points[i],
                    MIN(page->intervals_per_point, page->span.intervals - i * page->intervals_per_point));
    }
    fputs("]}", out);
}

static void write_vm(FILE *out, const struct page *page, const struct page_vm *vm)
{
    fputs("{\"targets\":[", out);
    VEC_EACH(target, &vm->targets) {
        fputs(comma(target, vm->targets.items), out);
        markup_script_string(out, (*target)->name);
    }
    fputs("],\"findings\":[", out);
    VEC_EACH(episode, &vm->episodes) {
        fprintf(out, "%s{\"code\":\"%s\",\"at\":\"", comma(episode, vm->episodes.items), episode->first.code);
        for (size_t i = 0; i < page->point_count; i++)
            fputc(episode->at_point[i] ? '1' : '0', out);
        fputs("\"}", out);
    }
    fputs("],\"series\":[", out);
    VEC_EACH(series, &vm->series) {
        fputs(comma(series, vm->series.items), out);
        write_series(out, page, series);
    }
    fputs("]}", out);
}

void chart_data_write(FILE *out, const struct page *page)
{
    /* Point N lies between edges N and N + 1. Times are in milliseconds, `origin` since the Unix epoch. */
    fprintf(out, "{\"origin\":%" PRIu64 ",\"edges\":[%" PRIu64,
            quantity_rise(page->span.elapsed_ns, page->span.wall_ns) / NS_PER_MS,
            page->span.elapsed_ns / NS_PER_MS);
    for (size_t i = 0; i < page->point_count; i++)
        fprintf(out, ",%" PRIu64, page->ends_ns[i] / NS_PER_MS);
    fputs("],\"vms\":[", out);
    VEC_EACH(vm, &page->vms) {
        fputs(comma(vm, page->vms.items), out);
        write_vm(out, page, vm);
    }
    fputs("]}", out);
}
