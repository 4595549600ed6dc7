/* Carrying a growing call tree from the agent to the collector, each name and each stack once. */
#pragma once

#include "stacks/calltree.h"

/* What has been sent of a tree. All zeroes is nothing. */
struct page_cursor {
    size_t names, nodes;
    int_vec renamed; /* the sender adds the names that it has changed */
};

void page_cursor_deinit(struct page_cursor *cursor);

/*
 * Moves as much of what is new as one reply holds into an empty page, and sets `more` if some is left. The
 * samples that are taken leave the tree. The page borrows the tree's texts.
 */
void calltree_take_page(struct calltree *tree, struct page_cursor *cursor, struct profile_page *page);

/* The collector's copy of a guest's tree. All zeroes, then calltree_init, is an empty one. */
struct calltree_copy {
    struct calltree tree;
    VEC(uint16_t) depths;
    size_t renames;
};

void calltree_copy_deinit(struct calltree_copy *copy);

/*
 * Adds an untrusted page. With a `period_ns`, that is what each sample weighs. If it fails, the tree is
 * still sound, and may have part of the page.
 */
int calltree_apply_page(struct calltree_copy *copy, const struct profile_page *page, uint64_t period_ns,
                        struct error *error);
