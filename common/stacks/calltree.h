/*
 * Stacks as a tree: each distinct stack is one node, which shares its callers' nodes. It only grows, and
 * a parent always has a lower number than its children.
 */
#pragma once

#include "base/map.h"
#include "model/profile.h"

struct call_node {
    uint32_t parent; /* a root is its own */
    uint32_t name;
    uint64_t samples, weight; /* of the stacks that end here */
};

struct calltree {
    VEC(struct frame_name) names; /* the first is empty and stands for none */
    VEC(struct call_node) nodes;
    size_t roots;
    size_t text_size; /* of all names, with their terminators */

    struct map name_index, node_index;
    uint64_t seed; /* so that whoever chooses the names cannot cause hash collisions */
};

/* Nodes 0 to `roots` - 1 are roots, with no name. */
void calltree_init(struct calltree *tree, size_t roots);
void calltree_deinit(struct calltree *tree);

/* Each returns an entry's number. A missing entry is created if `add` is set; otherwise the result is 0. */
uint32_t calltree_intern(struct calltree *tree, const struct frame_name *name, bool add);
uint32_t calltree_name(struct calltree *tree, enum frame_kind kind, const char *text, uint32_t file,
                       bool add);
uint32_t calltree_child(struct calltree *tree, uint32_t parent, uint32_t name, bool add);

/* Appends a copy of a name, even if there is an equal one; calltree_intern will not find it. */
uint32_t calltree_append_name(struct calltree *tree, const struct frame_name *name);
void calltree_rename(struct calltree *tree, uint32_t name, enum frame_kind kind, const char *text);

/* The sums saturate at QUANTITY_MAX. */
void calltree_count(struct calltree *tree, uint32_t node, uint64_t samples, uint64_t weight);

static inline const struct frame_name *calltree_name_of(const struct calltree *tree, uint32_t node)
{
    return &tree->names.items[tree->nodes.items[node].name];
}

/* For a name that is an address, its function's name; any other name is its own. */
static inline uint32_t calltree_function_of(const struct calltree *tree, uint32_t name)
{
    return tree->names.items[name].function ? tree->names.items[name].function : name;
}
