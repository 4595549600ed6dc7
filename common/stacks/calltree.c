#include "stacks/calltree.h"

#include <sys/random.h>

#include "base/clock.h"
#include "base/text.h"

void calltree_init(struct calltree *tree, size_t roots)
{
    *tree = (struct calltree){.roots = roots};
    if (getrandom(&tree->seed, sizeof tree->seed, GRND_NONBLOCK) < 0)
        tree->seed = clock_monotonic_ns();
    tree->seed |= 1;
    calltree_append_name(tree, &(struct frame_name){.text = "", .kind = FRAME_NOTE});
    for (uint32_t root = 0; root < roots; root++)
        VEC_ADD(&tree->nodes)->parent = root;
}

void calltree_deinit(struct calltree *tree)
{
    VEC_EACH(name, &tree->names)
        free(name->text);
    VEC_FREE(&tree->names);
    VEC_FREE(&tree->nodes);
    map_deinit(&tree->name_index);
    map_deinit(&tree->node_index);
}

uint32_t calltree_append_name(struct calltree *tree, const struct frame_name *name)
{
    struct frame_name copy = {memory_copy_string(name->text), name->kind, name->file};
    tree->text_size += strlen(copy.text) + 1;
    VEC_PUSH(&tree->names, copy);
    return (uint32_t)tree->names.count - 1;
}

uint32_t calltree_name(struct calltree *tree, enum frame_kind kind, const char *text, uint32_t file, bool add)
{
    uint64_t key = map_hash(tree->seed, text, strlen(text));
    key = map_hash(map_hash(key, &kind, sizeof kind), &file, sizeof file);
    for (uint32_t number; (number = (uint32_t)(uintptr_t)map_get(&tree->name_index, key)); key++) {
        const struct frame_name *name = &tree->names.items[number];
        if (name->kind == kind && name->file == file && text_equal(name->text, text))
            return number;
    }
    if (!add)
        return 0;
    uint32_t number = calltree_append_name(tree, &(struct frame_name){(char *)text, kind, file});
    map_put(&tree->name_index, key, (void *)(uintptr_t)number);
    return number;
}

void calltree_rename(struct calltree *tree, uint32_t name, enum frame_kind kind, const char *text)
{
    struct frame_name *entry = &tree->names.items[name];
    tree->text_size += strlen(text) - strlen(entry->text);
    free(entry->text);
    entry->text = memory_copy_string(text);
    entry->kind = kind;
}

uint32_t calltree_child(struct calltree *tree, uint32_t parent, uint32_t name, bool add)
{
    /* Multiplying by an odd number keeps distinct keys distinct. */
    uint64_t key = ((uint64_t)parent << 32 | name) * tree->seed;
    uint32_t number = (uint32_t)(uintptr_t)map_get(&tree->node_index, key);
    if (number || !add)
        return number;
    number = (uint32_t)tree->nodes.count;
    *VEC_ADD(&tree->nodes) = (struct call_node){.parent = parent, .name = name};
    map_put(&tree->node_index, key, (void *)(uintptr_t)number);
    return number;
}

void calltree_count(struct calltree *tree, uint32_t node, uint64_t samples, uint64_t weight)
{
    struct call_node *entry = &tree->nodes.items[node];
    entry->samples = quantity_add(entry->samples, MIN(samples, QUANTITY_MAX));
    entry->weight = quantity_add(entry->weight, MIN(weight, QUANTITY_MAX));
}
