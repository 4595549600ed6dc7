#include "views/flame/call_paths.h"

#include "views/flame/short_name.h"

enum {
    LINE_WIDTH = 110,
    FIGURE_WIDTH = 9,
    INDENT_MAX = 40,
    NAME_WIDTH_MAX = 48,
    /* A branch is shown if it has at least this share, which is raised until the branches fit. */
    PERCENT_MIN = 2,
    PATHS_MAX = 16,
    /* A long path keeps its first and last frames. */
    HEAD_FRAMES = 4,
    TAIL_FRAMES = 8,
};

/* A callee with this much of its caller's weight is written on the caller's line. */
#define SAME_PATH_SHARE 0.97

struct paths {
    const struct report *report;
    const struct report_frame *frames;
    double whole, least;
    FILE *out; /* NULL while the paths are only being counted */
    size_t count;
};

static bool is_kernel(const struct paths *paths, size_t frame)
{
    return report_name(paths->report, paths->frames[frame].name)->kind == FRAME_KERNEL;
}

/*
 * The heaviest callee that is shown and comes after `previous` in that order, or 0. A `previous` of 0 gives
 * the first. A path ends where it enters the kernel, whose own functions are in the table.
 */
static size_t next_callee(const struct paths *paths, size_t caller, size_t previous)
{
    const struct report_frame *frames = paths->frames;
    const struct frame_name *name = report_name(paths->report, frames[caller].name);
    bool in_user_code = frame_is_user_code(name->kind) || text_equal(name->text, FRAME_TEXT_PAGE_FAULT) ||
                        text_equal(name->text, FRAME_TEXT_RECLAIM);
    size_t best = 0;
    for (size_t i = caller + 1; i < frames[caller].end; i = frames[i].end) {
        bool comes_later = !previous || frames[i].weight < frames[previous].weight ||
                           (frames[i].weight == frames[previous].weight && i > previous);
        if (comes_later && (double)frames[i].weight >= paths->least &&
            !(in_user_code && is_kernel(paths, i)) && (!best || frames[i].weight > frames[best].weight))
            best = i;
    }
    return best;
}

static void write_name(const struct paths *paths, const char *name, bool is_first, int indent, int *column)
{
    char text[FRAME_TEXT_SIZE];
    int width = text_width(short_name(name, NAME_WIDTH_MAX, text)) + (is_first ? 0 : 3);
    if (!is_first && *column + width > LINE_WIDTH)
        *column = fprintf(paths->out, "\n%*s", FIGURE_WIDTH + indent + 1, "") - 1;
    fprintf(paths->out, "%s%s", is_first ? "" : " > ", text);
    *column += width;
}

static void write_path(const struct paths *paths, const size_t *path, size_t length, int indent)
{
    int column = fprintf(paths->out, "%6.1f%%  %*s",
                         100 * (double)paths->frames[path[0]].weight / paths->whole, indent, "");
    for (size_t i = 0; i < length; i++) {
        bool is_skipped = i == HEAD_FRAMES && length > HEAD_FRAMES + TAIL_FRAMES + 1;
        const char *name = is_skipped ? "..." : report_name(paths->report, paths->frames[path[i]].name)->text;
        write_name(paths, name, i == 0, indent, &column);
        if (is_skipped)
            i = length - TAIL_FRAMES - 1;
    }
    fputc('\n', paths->out);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than REPORT_DEPTH_MAX */
static void visit_callees(struct paths *paths, size_t caller, int indent)
{
    for (size_t first = 0; (first = next_callee(paths, caller, first));) {
        size_t path[REPORT_DEPTH_MAX] = {first}, length = 1;
        for (size_t next; (next = next_callee(paths, path[length - 1], 0)); path[length++] = next) {
            bool is_same =
                (double)paths->frames[next].weight >= SAME_PATH_SHARE * (double)paths->frames[first].weight;
            if (!is_same || next_callee(paths, path[length - 1], next))
                break;
        }
        paths->count++;
        if (paths->out)
            write_path(paths, path, length, indent);
        visit_callees(paths, path[length - 1], MIN(indent + 2, INDENT_MAX));
    }
}

/* Each level of a function that calls itself would otherwise take a line, and crowd out the other paths. */
static void merge_recursion(struct report *merged, const struct report *report, size_t top)
{
    uint32_t nodes[REPORT_DEPTH_MAX + 1] = {0};
    struct calltree *tree = &merged->tree;
    for (size_t i = top + 1; i < report->frames.items[top].end; i++) {
        const struct report_frame *frame = &report->frames.items[i];
        const struct frame_name *original = report_name(report, frame->name);
        uint32_t name = calltree_name(tree, original->kind, original->text, 0, true);
        uint32_t caller = nodes[frame->depth - 1];
        nodes[frame->depth] =
            tree->nodes.items[caller].name == name ? caller : calltree_child(tree, caller, name, true);
        calltree_count(tree, nodes[frame->depth], frame->self_samples, frame->self_weight);
    }
    report_lay_out(merged);
}

void call_paths_write(FILE *out, const struct report *report, size_t frame)
{
    struct report merged;
    report_init(&merged);
    merge_recursion(&merged, report, frame);
    struct paths paths = {&merged, merged.frames.items, .whole = (double)report->frames.items[frame].weight};
    for (int percent = PERCENT_MIN; percent < 100; percent++) {
        paths.least = paths.whole * percent / 100;
        paths.count = 0;
        visit_callees(&paths, 0, 0);
        if (paths.count <= PATHS_MAX)
            break;
    }
    if (paths.count) {
        fprintf(out, "\n%7s  call paths with at least %.0f%%, callers first\n", "total",
                100 * paths.least / paths.whole);
        paths.out = out;
        visit_callees(&paths, 0, 0);
    }
    report_deinit(&merged);
}
