#include "views/flame/ranking.h"

#include "base/text.h"
#include "stacks/runtime_frames.h"
#include "views/flame/call_paths.h"
#include "views/flame/idle_waits.h"
#include "views/flame/short_name.h"

enum {
    NAME_COLUMN_MAX = 64
};

static int compare_functions(const void *left, const void *right)
{
    const struct ranked_function *a = left, *b = right;
    if (a->self_weight != b->self_weight)
        return a->self_weight > b->self_weight ? -1 : 1;
    return (a->name > b->name) - (a->name < b->name);
}

struct entry {
    struct ranked_function function;
    uint32_t counted_until; /* the end of the outermost frame of this function on the current stack */
};

bool ranking_passes_time_on(const struct report *report, uint32_t name, uint32_t owner)
{
    const struct frame_name *frame = report_name(report, name);
    if (!report->off_cpu || frame->kind == FRAME_KERNEL)
        return report->off_cpu;
    bool is_plumbing = frame->kind == FRAME_NOTE
                           ? text_equal(frame->text, FRAME_TEXT_INFERRED)
                           : frame_is_of_runtime(frame->text, report_file(report, name));
    enum frame_kind kind = report_name(report, owner)->kind;
    return is_plumbing && (kind == FRAME_USER || kind == FRAME_JIT);
}

void ranking_make(const struct report *report, size_t frame, ranked_function_vec *ranking)
{
    struct map entries = {0};
    struct ranked_function *owners[REPORT_DEPTH_MAX + 1] = {0};
    for (size_t i = frame + 1; i < report->frames.items[frame].end; i++) {
        const struct report_frame *current = &report->frames.items[i];
        struct entry *entry = map_get(&entries, current->name);
        if (!entry)
            map_put(&entries, current->name, entry = NEW(struct entry));
        struct ranked_function *function = &entry->function;
        function->name = current->name;
        struct ranked_function *owner = owners[current->depth - 1];
        if (!owner || !ranking_passes_time_on(report, current->name, owner->name))
            owner = function;
        owners[current->depth] = owner;
        owner->self_samples = quantity_add(owner->self_samples, current->self_samples);
        owner->self_weight = quantity_add(owner->self_weight, current->self_weight);
        if (i >= entry->counted_until) {
            function->weight = quantity_add(function->weight, current->weight);
            entry->counted_until = current->end;
        }
    }
    size_t cursor = 0;
    for (struct map_entry *slot; (slot = map_next(&entries, &cursor));) {
        struct entry *entry = slot->value;
        if (entry->function.self_weight)
            VEC_PUSH(ranking, entry->function);
        free(entry);
    }
    map_deinit(&entries);
    VEC_SORT(ranking, compare_functions);
}

static void write_table(FILE *out, const struct report *report, size_t frame, const char *title, size_t count,
                        uint64_t idle)
{
    const struct report_frame *whole = &report->frames.items[frame];
    ranked_function_vec ranking = {0};
    ranking_make(report, frame, &ranking);
    ranking.count = MIN(ranking.count, count);
    char name[FRAME_TEXT_SIZE];
    int width = (int)strlen("function");
    VEC_EACH(function, &ranking)
        width = MAX(width,
                    text_width(short_name(report_name(report, function->name)->text, NAME_COLUMN_MAX, name)));

    char number[TEXT_NUMBER_SIZE];
    char left_out[TEXT_NUMBER_SIZE];
    if (idle)
        fprintf(out, "\n%s: %s, without %s of waiting for work, which --with-idle shows\n", title,
                report_time_asleep(whole->weight, number), report_time_asleep(idle, left_out));
    else if (report->off_cpu)
        fprintf(out, "\n%s: %s\n", title, report_time_asleep(whole->weight, number));
    else
        fprintf(out, "\n%s: %s sample%s\n", title, text_thousands(whole->samples, number),
                whole->samples == 1 ? "" : "s");
    if (!ranking.count)
        return;
    fprintf(out, "%7s %7s %9s  %-*s  %s\n", "self", "total", report->off_cpu ? "asleep" : "samples", width,
            "function", "file");
    VEC_EACH(function, &ranking) {
        short_name(report_name(report, function->name)->text, NAME_COLUMN_MAX, name);
        const char *file = report_file(report, function->name), *slash = strrchr(file, '/');
        fprintf(out, "%6.1f%% %6.1f%% %9s  %-*s  %s\n",
                100.0 * (double)function->self_weight / (double)whole->weight,
                100.0 * (double)function->weight / (double)whole->weight,
                report->off_cpu ? report_time_asleep(function->self_weight, number)
                                : text_thousands(function->self_samples, number),
                text_field_width(name, width), name, slash ? slash + 1 : file);
    }
    VEC_FREE(&ranking);
    call_paths_write(out, report, frame);
}

static bool is_group(const struct report *report, size_t frame)
{
    enum frame_kind kind = report_name(report, report->frames.items[frame].name)->kind;
    return frame == 0 || kind == FRAME_VM || kind == FRAME_TARGET;
}

void ranking_write(FILE *out, const struct report *report, size_t count, bool with_idle)
{
    struct report shown = *report;
    VEC_UNSHARE(&shown.frames);
    if (report->off_cpu && !with_idle)
        idle_waits_remove(&shown);
    const char *outer = "";
    for (size_t i = 0; i + 1 < report->frames.count;) {
        const struct report_frame *frame = &report->frames.items[i];
        const char *name = i ? report_name(report, frame->name)->text : report->title;
        if (is_group(report, i + 1) && i + 1 < frame->end) {
            outer = i ? name : "";
            i++;
            continue;
        }
        char title[sizeof report->title];
        TEXT_FORMAT(title, "%s%s%s", outer, outer[0] ? ": " : "", name);
        write_table(out, &shown, i, title, count, frame->weight - shown.frames.items[i].weight);
        i = frame->end;
    }
    VEC_FREE(&shown.frames);
}
