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
    VEC_EACH(name, &tree->names) {
        free(name->text);
        free((void *)name->identity);
    }
    VEC_FREE(&tree->names);
    VEC_FREE(&tree->nodes);
    map_deinit(&tree->name_index);
    map_deinit(&tree->node_index);
}

uint32_t calltree_append_name(struct calltree *tree, const struct frame_name *name)
{
    struct frame_name copy = *name;
    copy.text = memory_copy_string(name->text);
    copy.identity = name->identity ? memory_copy(name->identity, sizeof *name->identity) : NULL;
    tree->text_size += strlen(copy.text) + 1;
    VEC_PUSH(&tree->names, copy);
    return (uint32_t)tree->names.count - 1;
}

static bool is_same_file(const struct file_identity *a, const struct file_identity *b)
{
    if (!a || !b)
        return a == b;
    return a->build_id.size == b->build_id.size &&
           memcmp(a->build_id.bytes, b->build_id.bytes, a->build_id.size) == 0 &&
           memcmp(&a->code, &b->code, sizeof a->code) == 0;
}

static uint64_t hash_name(uint64_t seed, const struct frame_name *name)
{
    uint64_t numbers[] = {(uint64_t)name->kind << 32 | name->file, name->function, name->address};
    uint64_t key = map_hash(map_hash(seed, name->text, strlen(name->text)), numbers, sizeof numbers);
    if (!name->identity)
        return key;
    key = map_hash(key, name->identity->build_id.bytes, name->identity->build_id.size);
    return map_hash(key, &name->identity->code, sizeof name->identity->code);
}

uint32_t calltree_intern(struct calltree *tree, const struct frame_name *name, bool add)
{
    uint64_t key = hash_name(tree->seed, name);
    for (uint32_t number; (number = (uint32_t)(uintptr_t)map_get(&tree->name_index, key)); key++) {
        const struct frame_name *other = &tree->names.items[number];
        if (other->kind == name->kind && other->file == name->file && other->function == name->function &&
            other->address == name->address && text_equal(other->text, name->text) &&
            is_same_file(other->identity, name->identity))
            return number;
    }
    if (!add)
        return 0;
    uint32_t number = calltree_append_name(tree, name);
    map_put(&tree->name_index, key, (void *)(uintptr_t)number);
    return number;
}

uint32_t calltree_name(struct calltree *tree, enum frame_kind kind, const char *text, uint32_t file, bool add)
{
    return calltree_intern(tree, &(struct frame_name){.text = (char *)text, .kind = kind, .file = file}, add);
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
