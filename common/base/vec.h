/*
 * A growable array of any type. All zeroes is an empty one. Adding may move the items.
 * The macros take a pointer to the vector, and evaluate it more than once.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define VEC(type)                                                                                            \
    struct {                                                                                                 \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type cannot be parenthesised */                \
        size_t count, capacity;                                                                              \
    }

/* Gives `items` room for `wanted`. */
void *vec_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size) NEVER_NULL;
/* Closes the gap of the item at `index`, keeping the order. */
void vec_remove(void *items, size_t *count, size_t index, size_t item_size);

#define VEC_RESERVE(vec, wanted)                                                                             \
    ((vec)->items = vec_reserve((vec)->items, &(vec)->capacity, wanted, sizeof *(vec)->items))
/* Appends a zeroed item and gives a pointer to it. */
#define VEC_ADD(vec)                                                                                         \
    (VEC_RESERVE(vec, (vec)->count + 1),                                                                     \
     (__typeof__((vec)->items))memset(&(vec)->items[(vec)->count++], 0, sizeof *(vec)->items))
#define VEC_PUSH(vec, value) ((void)(*VEC_ADD(vec) = (value)))
#define VEC_REMOVE(vec, index) vec_remove((vec)->items, &(vec)->count, index, sizeof *(vec)->items)
/* Frees the array, not what its items own, and leaves an empty vector. */
#define VEC_FREE(vec) (free((vec)->items), (void)memset(vec, 0, sizeof *(vec)))
/* After a vector was copied by assignment, gives the copy an array of its own. */
#define VEC_UNSHARE(vec)                                                                                     \
    ((vec)->capacity = (vec)->count,                                                                         \
     (vec)->items = (vec)->count ? memory_copy((vec)->items, (vec)->count * sizeof *(vec)->items) : NULL)
#define VEC_SORT(vec, compare)                                                                               \
    ((vec)->count > 1 ? qsort((vec)->items, (vec)->count, sizeof *(vec)->items, compare) : (void)0)
/* Declares `item` as a pointer to each item in turn. The body must not add or remove any. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator */
#define VEC_EACH(item, vec)                                                                                  \
    for (__typeof__(*(vec)->items) *item = (vec)->items; item && item < (vec)->items + (vec)->count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef VEC(uint8_t) byte_vec;
typedef VEC(int) int_vec;

void byte_vec_append(byte_vec *bytes, const void *data, size_t size);
