#include "profile/aggregate/stack_counter.h"

enum {
    /*
     * Reserved for abridged stacks, which keep only their leaf function, so that each function's self time
     * stays correct when the tree is full.
     */
    ABRIDGED_NODES = 1 << 15,
    /* Reserved for one catch-all node per target. */
    SPARE_NODES = WATCH_TARGETS_MAX,
};

/*
 * Returns the node of a stack whose names are given outermost first, or 0 if adding it would grow the tree
 * past `limit`.
 */
static uint32_t find_stack(struct calltree *tree, uint32_t root, const uint32_t *names, size_t count,
                           size_t limit)
{
    uint32_t node = root;
    for (size_t i = 0; i < count; i++)
        if (!(node = calltree_child(tree, node, names[i], tree->nodes.count + count - i <= limit)))
            return 0;
    return node;
}

static uint32_t abridge(struct calltree *tree, uint32_t root, const uint32_t *names, size_t count,
                        size_t limit)
{
    uint32_t more = calltree_name(tree, FRAME_NOTE, FRAME_TEXT_MORE_STACKS, 0, true);
    uint32_t abridged[] = {names[0], more, calltree_function_of(tree, names[count - 1])};
    uint32_t node = find_stack(tree, root, abridged, ARRAY_COUNT(abridged), limit);
    return node ? node : calltree_child(tree, root, more, true);
}

uint32_t stack_counter_add(struct stack_counter *counter, const struct target_set *targets,
                           const uint32_t *names, size_t count, uint64_t samples, uint64_t weight)
{
    struct calltree *tree = &counter->tree;
    size_t limit = (PROFILE_NODES_MAX - SPARE_NODES) / counter->limit_divisor;
    uint32_t node = 0;
    for (uint32_t root = 0; root < tree->roots; root++) {
        if (!target_set_has(targets, root))
            continue;
        node = find_stack(tree, root, names, count, limit - ABRIDGED_NODES / counter->limit_divisor);
        if (!node) {
            counter->abridged += samples;
            node = abridge(tree, root, names, count, limit);
        }
        calltree_count(tree, node, samples, weight);
    }
    return node;
}

void stack_counter_add_weight(struct stack_counter *counter, const struct target_set *targets, uint32_t node,
                              uint64_t weight)
{
    const struct calltree *tree = &counter->tree;
    uint32_t names[PROFILE_DEPTH_MAX];
    size_t first = ARRAY_COUNT(names);
    for (; node >= tree->roots && first > 0; node = tree->nodes.items[node].parent)
        names[--first] = tree->nodes.items[node].name;
    if (weight && first < ARRAY_COUNT(names))
        stack_counter_add(counter, targets, names + first, ARRAY_COUNT(names) - first, 0, weight);
}
