#include "views/flame/report.h"

#include "base/scope.h"

#define LEFT_OUT UINT32_MAX

void report_init(struct report *report)
{
    *report = (struct report){0};
    calltree_init(&report->tree, 1);
    report->tree.nodes.items[0].name = calltree_name(&report->tree, FRAME_NOTE, "all", 0, true);
}

void report_deinit(struct report *report)
{
    VEC_EACH(guest, &report->guests) {
        VEC_FREE(&guest->facts);
        VEC_FREE(&guest->notes);
    }
    VEC_FREE(&report->guests);
    VEC_FREE(&report->frames);
    calltree_deinit(&report->tree);
}

uint32_t report_add_group(struct report *report, uint32_t parent, enum frame_kind kind, const char *name)
{
    return calltree_child(&report->tree, parent, calltree_name(&report->tree, kind, name, 0, true), true);
}

/* A copy of the nodes in which each also has its descendants' samples. */
static struct call_node *sum_nodes(const struct calltree *tree)
{
    struct call_node *sums = memory_copy(tree->nodes.items, tree->nodes.count * sizeof *sums);
    for (size_t i = tree->nodes.count; i-- > tree->roots;) {
        struct call_node *parent = &sums[sums[i].parent];
        parent->samples = quantity_add(parent->samples, sums[i].samples);
        parent->weight = quantity_add(parent->weight, sums[i].weight);
    }
    return sums;
}

static int compare_weights(const void *left, const void *right, void *sums)
{
    uint64_t a = ((const struct call_node *)sums)[*(const int *)left].weight;
    uint64_t b = ((const struct call_node *)sums)[*(const int *)right].weight;
    return (a < b) - (a > b);
}

static void leave_out_quiet(const struct calltree *tree, uint32_t root, size_t busiest, uint32_t *nodes)
{
    AUTO_FREE struct call_node *sums = sum_nodes(tree);
    int_vec processes = {0};
    for (size_t i = tree->roots; i < tree->nodes.count; i++)
        if (sums[i].parent == root)
            VEC_PUSH(&processes, (int)i);
    if (processes.count > busiest)
        qsort_r(processes.items, processes.count, sizeof *processes.items, compare_weights, sums);
    for (size_t i = busiest; i < processes.count; i++)
        nodes[processes.items[i]] = LEFT_OUT;
    VEC_FREE(&processes);
}

static uint64_t scale_weight(uint64_t weight, double scale)
{
    if (scale == 1 || !weight)
        return weight;
    double scaled = (double)weight * scale;
    return scaled >= (double)QUANTITY_MAX ? QUANTITY_MAX : MAX((uint64_t)scaled, 1U);
}

void report_add_tree(struct report *report, const struct calltree *tree, const struct report_place *places,
                     double scale)
{
    /* The report's numbers for the guest's. A name's file and function come before the name. */
    AUTO_FREE uint32_t *names = memory_allocate(tree->names.count, sizeof *names);
    AUTO_FREE uint32_t *nodes = memory_allocate(tree->nodes.count, sizeof *nodes);
    for (size_t i = 1; i < tree->names.count; i++) {
        struct frame_name name = tree->names.items[i];
        name.file = names[name.file];
        name.function = names[name.function];
        name.identity = report->keeps_addresses ? name.identity : NULL;
        bool is_merged = name.function && !report->keeps_addresses;
        names[i] = is_merged ? name.function : calltree_intern(&report->tree, &name, true);
    }
    for (uint32_t root = 0; root < tree->roots; root++) {
        nodes[root] = places[root].node;
        if (places[root].busiest)
            leave_out_quiet(tree, root, places[root].busiest, nodes);
    }
    for (size_t i = tree->roots; i < tree->nodes.count; i++) {
        const struct call_node *node = &tree->nodes.items[i];
        if (nodes[i] == LEFT_OUT || nodes[node->parent] == LEFT_OUT) {
            nodes[i] = LEFT_OUT;
            continue;
        }
        nodes[i] = calltree_child(&report->tree, nodes[node->parent], names[node->name], true);
        calltree_count(&report->tree, nodes[i], node->samples, scale_weight(node->weight, scale));
    }
}

const char *report_time_asleep(uint64_t weight, char text[TEXT_NUMBER_SIZE])
{
    return text_duration(MIN(weight, QUANTITY_MAX / 1000) * 1000, text);
}

static int compare_siblings(const void *left, const void *right, void *context)
{
    const struct calltree *tree = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    uint32_t a_parent = tree->nodes.items[a].parent, b_parent = tree->nodes.items[b].parent;
    if (a_parent != b_parent)
        return a_parent < b_parent ? -1 : 1;
    int order = strcmp(calltree_name_of(tree, a)->text, calltree_name_of(tree, b)->text);
    return order ? order : (a > b) - (a < b);
}

struct layout {
    const struct call_node *sums;
    const uint32_t *order; /* the root, then all other nodes by parent and name */
    const uint32_t *first; /* for each node, the place in `order` of its first child, or 0 */
};

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than REPORT_DEPTH_MAX */
static void lay_out(struct report *report, const struct layout *layout, uint32_t number, uint32_t depth)
{
    const struct call_node *node = &report->tree.nodes.items[number], *sum = &layout->sums[number];
    size_t index = report->frames.count;
    *VEC_ADD(&report->frames) =
        (struct report_frame){node->name, depth, 0, node->samples, node->weight, sum->samples, sum->weight};
    for (size_t i = layout->first[number]; i && i < report->tree.nodes.count; i++) {
        const struct call_node *child = &layout->sums[layout->order[i]];
        if (child->parent != number)
            break;
        if (child->weight)
            lay_out(report, layout, layout->order[i], depth + 1);
    }
    report->frames.items[index].end = (uint32_t)report->frames.count;
}

void report_lay_out(struct report *report)
{
    struct calltree *tree = &report->tree;
    uint32_t count = (uint32_t)tree->nodes.count;
    AUTO_FREE struct call_node *sums = sum_nodes(tree);
    AUTO_FREE uint32_t *order = memory_allocate(count, sizeof *order);
    AUTO_FREE uint32_t *first = memory_allocate(count, sizeof *first);
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order + 1, count - 1, sizeof *order, compare_siblings, tree);
    for (uint32_t i = count; i-- > 1;)
        first[sums[order[i]].parent] = i;
    lay_out(report, &(struct layout){sums, order, first}, 0, 0);
}
