#include "profile/aggregate.h"

#include "base/text.h"

enum {
    /*
     * Reserved for abridged stacks, which keep only their leaf function, so that each function's self time
     * stays correct when the tree is full.
     */
    ABRIDGED_NODES = 1 << 15,
    /* Reserved for one catch-all node per target. */
    SPARE_NODES = WATCH_TARGETS_MAX,
};

void aggregate_init(struct stack_aggregate *aggregate, size_t targets, bool drops_idle)
{
    *aggregate = (struct stack_aggregate){.drops_idle = drops_idle};
    calltree_init(&aggregate->tree, targets);
    frame_resolver_init(&aggregate->resolver, &aggregate->tree);
}

void aggregate_deinit(struct stack_aggregate *aggregate)
{
    frame_resolver_deinit(&aggregate->resolver);
    page_cursor_deinit(&aggregate->cursor);
    calltree_deinit(&aggregate->tree);
}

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

static void count_stack(struct stack_aggregate *aggregate, uint32_t root, const uint32_t *names, size_t count,
                        uint64_t weight)
{
    struct calltree *tree = &aggregate->tree;
    uint32_t node = find_stack(tree, root, names, count, PROFILE_NODES_MAX - SPARE_NODES - ABRIDGED_NODES);
    if (!node) {
        aggregate->abridged++;
        uint32_t more = calltree_name(tree, FRAME_NOTE, "[more stacks]", 0, true);
        uint32_t abridged[] = {names[0], more, names[count - 1]};
        node = find_stack(tree, root, abridged, ARRAY_COUNT(abridged), PROFILE_NODES_MAX - SPARE_NODES);
        if (!node)
            node = calltree_child(tree, root, more, true);
    }
    calltree_count(tree, node, 1, weight);
}

/* An idle CPU handles device interrupts, and network traffic is then processed in its idle task. */
static bool does_deferred_work(const struct calltree *tree, const uint32_t *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(tree->names.items[names[i]].text, "softirq"))
            return true;
    return false;
}

/*
 * A C library built without frame pointers calls main with garbage in the frame pointer register. That often
 * points into a table of functions, one of which then appears as the outermost caller. Removes such callers
 * and returns the number of names left.
 */
static size_t drop_false_callers(const struct calltree *tree, uint32_t *names, size_t count)
{
    for (size_t i = 2; i < MIN(count, 4U); i++) {
        if (!text_equal(tree->names.items[names[i]].text, "__libc_start_call_main") ||
            strstr(tree->names.items[names[i - 1]].text, "__libc_start_main"))
            continue;
        memmove(names + 1, names + i, (count - i) * sizeof *names);
        return count - (i - 1);
    }
    return count;
}

static void add_sample(struct stack_aggregate *aggregate, const struct raw_sample *sample,
                       const struct raw_frame *frames)
{
    uint32_t names[PROFILE_DEPTH_MAX];
    size_t count = 0;
    names[count++] = frame_resolver_intern(&aggregate->resolver, FRAME_PROCESS, sample->comm, 0);
    for (size_t i = sample->frame_count; i-- > 0;)
        names[count++] = frame_resolver_name_of(&aggregate->resolver, frames[i]);
    count = drop_false_callers(&aggregate->tree, names, count);
    if (sample->idle_task && aggregate->drops_idle && !does_deferred_work(&aggregate->tree, names, count))
        return;
    for (uint32_t target = 0; target < aggregate->tree.roots; target++)
        if (target_set_has(&sample->targets, target))
            count_stack(aggregate, target, names, count, sample->weight);
}

void aggregate_add(struct stack_aggregate *aggregate, const struct sample_batch *batch)
{
    frame_resolver_resolve_batch(&aggregate->resolver, batch);
    VEC_EACH(sample, &batch->samples)
        add_sample(aggregate, sample, batch->frames.items + sample->first_frame);
}

void aggregate_finish(struct stack_aggregate *aggregate)
{
    frame_resolver_finish(&aggregate->resolver, &aggregate->cursor.renamed);
}
