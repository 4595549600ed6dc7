/* Transfers a growing call tree from the agent to the collector, sending each name and stack only once. */
#pragma once

#include "stacks/calltree.h"

/* How much of a tree has been sent. A zeroed struct means nothing yet. */
struct page_cursor {
    size_t names, nodes;
    int_vec renamed; /* the sender adds the names that it has changed */
};

void page_cursor_deinit(struct page_cursor *cursor);

/*
 * Fills an empty page with as much new data as fits in one reply, and sets `more` if some is left. The
 * samples in the page are removed from the tree. The page borrows the tree's strings.
 */
void calltree_take_page(struct calltree *tree, struct page_cursor *cursor, struct profile_page *page);

/* The collector's copy of a guest's tree. To initialise it, zero it and call calltree_init. */
struct calltree_copy {
    struct calltree tree;
    VEC(uint16_t) depths;
    size_t renames;
};

void calltree_copy_deinit(struct calltree_copy *copy);

/*
 * Adds an untrusted page. If `period_ns` is not 0, it is the weight of each sample. On failure the tree is
 * still valid, and may contain part of the page.
 */
int calltree_apply_page(struct calltree_copy *copy, const struct profile_page *page, uint64_t period_ns,
                        struct error *error);
