#include <inttypes.h>

#include "base/scope.h"
#include "views/flame/formats.h"

uint64_t flame_folded_size(const struct calltree *tree)
{
    AUTO_FREE uint32_t *lengths = memory_allocate(tree->nodes.count, sizeof *lengths);
    uint64_t size = 0;
    for (uint32_t i = (uint32_t)tree->roots; i < tree->nodes.count; i++) {
        const struct call_node *node = &tree->nodes.items[i];
        lengths[i] = lengths[node->parent] + (uint32_t)strlen(calltree_name_of(tree, i)->text) + 1;
        size += node->weight ? lengths[i] : 0;
    }
    return size;
}

/* The format has no quoting, so its one separator is written as text_clean writes what it cannot keep. */
static void write_name(FILE *out, const char *text)
{
    for (;;) {
        size_t length = strcspn(text, ";");
        fwrite(text, 1, length, out);
        if (!text[length])
            return;
        fputs("\\x3b", out);
        text += length + 1;
    }
}

void flame_write_folded(FILE *out, const struct report *report)
{
    uint32_t stack[REPORT_DEPTH_MAX + 1] = {0};
    VEC_EACH(frame, &report->frames) {
        stack[frame->depth] = frame->name;
        if (!frame->self_weight)
            continue;
        for (uint32_t depth = 1; depth <= frame->depth; depth++) {
            write_name(out, report_name(report, stack[depth])->text);
            fputc(depth < frame->depth ? ';' : ' ', out);
        }
        fprintf(out, "%" PRIu64 "\n", report->period_ns ? frame->self_samples : frame->self_weight);
    }
}
