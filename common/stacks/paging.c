#include "stacks/paging.h"

enum {
    /* Together, and at their longest encodings, these stay well within a reply. */
    PAGE_TEXT_MAX = 256 << 10,
    IDENTITY_SIZE = 80,
    PAGE_NAMES_MAX = 8192,
    PAGE_NODES_MAX = 16384,
    PAGE_COUNTS_MAX = 16384,
};

void page_cursor_deinit(struct page_cursor *cursor)
{
    VEC_FREE(&cursor->renamed);
}

/* Each returns whether everything fitted. */

static bool take_names(const struct calltree *tree, struct page_cursor *cursor, struct profile_page *page)
{
    cursor->names = MAX(cursor->names, 1U);
    for (size_t text = 0; text < PAGE_TEXT_MAX && page->names.count < PAGE_NAMES_MAX;) {
        uint32_t number, replaces = 0;
        if (cursor->names < tree->names.count)
            number = (uint32_t)cursor->names++;
        else if (cursor->renamed.count)
            number = replaces = (uint32_t)cursor->renamed.items[--cursor->renamed.count];
        else
            return true;
        *VEC_ADD(&page->names) = (struct page_name){tree->names.items[number], replaces};
        text +=
            strlen(tree->names.items[number].text) + (tree->names.items[number].identity ? IDENTITY_SIZE : 0);
    }
    return false;
}

static bool take_nodes(const struct calltree *tree, struct page_cursor *cursor, struct profile_page *page)
{
    for (cursor->nodes = MAX(cursor->nodes, tree->roots); cursor->nodes < tree->nodes.count;
         cursor->nodes++) {
        if (page->nodes.count == PAGE_NODES_MAX)
            return false;
        const struct call_node *node = &tree->nodes.items[cursor->nodes];
        *VEC_ADD(&page->nodes) = (struct page_node){(uint32_t)cursor->nodes - node->parent, node->name};
    }
    return true;
}

static bool take_counts(struct calltree *tree, struct profile_page *page)
{
    VEC_EACH(node, &tree->nodes) {
        if (!node->samples && !node->weight)
            continue;
        if (page->counts.count == PAGE_COUNTS_MAX)
            return false;
        *VEC_ADD(&page->counts) =
            (struct page_count){(uint32_t)(node - tree->nodes.items), node->samples, node->weight};
        node->samples = node->weight = 0;
    }
    return true;
}

void calltree_take_page(struct calltree *tree, struct page_cursor *cursor, struct profile_page *page)
{
    page->more =
        !(take_names(tree, cursor, page) && take_nodes(tree, cursor, page) && take_counts(tree, page));
}

void calltree_copy_deinit(struct calltree_copy *copy)
{
    calltree_deinit(&copy->tree);
    VEC_FREE(&copy->depths);
}

static int apply_name(struct calltree_copy *copy, const struct page_name *entry, struct error *error)
{
    struct calltree *tree = &copy->tree;
    const struct frame_name *name = &entry->name;
    if (name->file >= tree->names.count || entry->replaces >= tree->names.count ||
        name->function >= tree->names.count || tree->names.items[name->function].function ||
        (name->file && tree->names.items[name->file].kind != FRAME_FILE))
        return error_set(error, "a name refers to one that was not sent");
    if (entry->replaces && tree->names.items[entry->replaces].kind == FRAME_FILE)
        return error_set(error, "a file was renamed");
    if (name->function && !frame_is_user_code(tree->names.items[name->function].kind))
        return error_set(error, "an address is not in a function");
    bool full = (entry->replaces ? copy->renames : tree->names.count) >= PROFILE_NAMES_MAX;
    if (full || tree->text_size + strlen(name->text) >= PROFILE_TEXT_MAX)
        return error_set(error, "it has more names than a profile may have");
    if (entry->replaces) {
        calltree_rename(tree, entry->replaces, name->kind, name->text);
        copy->renames++;
    } else {
        calltree_append_name(tree, name);
    }
    return 0;
}

static int apply_node(struct calltree_copy *copy, struct page_node node, struct error *error)
{
    struct calltree *tree = &copy->tree;
    if (!node.parent_distance || node.parent_distance > tree->nodes.count || !node.name ||
        node.name >= tree->names.count)
        return error_set(error, "a stack refers to a caller or a name that was not sent");
    uint32_t parent = (uint32_t)tree->nodes.count - node.parent_distance;
    uint16_t depth = copy->depths.items[parent] + 1;
    if (tree->nodes.count >= PROFILE_NODES_MAX || depth > PROFILE_DEPTH_MAX)
        return error_set(error, "it has more stacks, or deeper ones, than a profile may have");
    *VEC_ADD(&tree->nodes) = (struct call_node){.parent = parent, .name = node.name};
    VEC_PUSH(&copy->depths, depth);
    return 0;
}

int calltree_apply_page(struct calltree_copy *copy, const struct profile_page *page, uint64_t period_ns,
                        struct error *error)
{
    struct calltree *tree = &copy->tree;
    while (copy->depths.count < tree->roots)
        VEC_PUSH(&copy->depths, 0);
    VEC_EACH(name, &page->names)
        if (apply_name(copy, name, error) < 0)
            return -1;
    VEC_EACH(node, &page->nodes)
        if (apply_node(copy, *node, error) < 0)
            return -1;
    VEC_EACH(count, &page->counts) {
        if (count->node < tree->roots || count->node >= tree->nodes.count ||
            (!count->samples && (period_ns || !count->weight)))
            return error_set(error, "samples refer to a stack that was not sent");
        uint64_t weight = MAX(count->weight, 1U);
        if (period_ns && __builtin_mul_overflow(count->samples, period_ns, &weight))
            weight = QUANTITY_MAX;
        calltree_count(tree, count->node, count->samples, weight);
    }
    return 0;
}
