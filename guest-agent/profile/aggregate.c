#include "profile/aggregate.h"

#include "base/text.h"

enum {
    /* Kept for stacks of one function each, so that the functions' own shares stay right in a full tree. */
    ABRIDGED_NODES = 1 << 15,
    /* And for each target's last resort. */
    SPARE_NODES = WATCH_TARGETS_MAX,
};

void aggregate_init(struct aggregate *aggregate, size_t targets, bool drops_idle)
{
    *aggregate = (struct aggregate){.drops_idle = drops_idle};
    calltree_init(&aggregate->tree, targets);
    namer_init(&aggregate->namer, &aggregate->tree);
}

void aggregate_deinit(struct aggregate *aggregate)
{
    namer_deinit(&aggregate->namer);
    page_cursor_deinit(&aggregate->cursor);
    calltree_deinit(&aggregate->tree);
}

/* The node of a stack, given from the outermost name; 0 if it is new and would take the tree past `limit`. */
static uint32_t find_stack(struct calltree *tree, uint32_t root, const uint32_t *names, size_t count,
                           size_t limit)
{
    uint32_t node = root;
    for (size_t i = 0; i < count; i++)
        if (!(node = calltree_child(tree, node, names[i], tree->nodes.count + count - i <= limit)))
            return 0;
    return node;
}

static void count_stack(struct aggregate *aggregate, uint32_t root, const uint32_t *names, size_t count,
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

/* An idle CPU takes the interrupts of devices, and network traffic is then processed in its idle task. */
static bool does_deferred_work(const struct calltree *tree, const uint32_t *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(tree->names.items[names[i]].text, "softirq"))
            return true;
    return false;
}

/*
 * A C library without frame pointers calls main with anything in the register. Often that points into a table
 * of functions, and one of those then seems to be the outermost caller. Returns how many names are left.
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

static void add_sample(struct aggregate *aggregate, const struct raw_sample *sample,
                       const struct raw_frame *frames)
{
    uint32_t names[PROFILE_DEPTH_MAX];
    size_t count = 0;
    names[count++] = namer_text(&aggregate->namer, FRAME_PROCESS, sample->comm, 0);
    for (size_t i = sample->frame_count; i-- > 0;)
        names[count++] = namer_frame(&aggregate->namer, frames[i]);
    count = drop_false_callers(&aggregate->tree, names, count);
    if (sample->idle_task && aggregate->drops_idle && !does_deferred_work(&aggregate->tree, names, count))
        return;
    for (uint32_t target = 0; target < aggregate->tree.roots; target++)
        if (target_set_has(&sample->targets, target))
            count_stack(aggregate, target, names, count, sample->weight);
}

void aggregate_add(struct aggregate *aggregate, const struct batch *batch)
{
    namer_learn(&aggregate->namer, batch);
    VEC_EACH(sample, &batch->samples)
        add_sample(aggregate, sample, batch->frames.items + sample->first_frame);
}

void aggregate_finish(struct aggregate *aggregate)
{
    namer_finish(&aggregate->namer, &aggregate->cursor.renamed);
}
