#include "base/vec.h"

void *vec_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size)
{
    if (items && wanted <= *capacity)
        return items;
    *capacity = MAX(wanted, *capacity + *capacity / 2);
    return memory_resize(items, *capacity, item_size);
}

void vec_remove(void *items, size_t *count, size_t index, size_t item_size)
{
    char *gap = (char *)items + index * item_size;
    memmove(gap, gap + item_size, (--*count - index) * item_size);
}

void byte_vec_append(byte_vec *bytes, const void *data, size_t size)
{
    if (!size)
        return;
    VEC_RESERVE(bytes, bytes->count + size);
    memcpy(bytes->items + bytes->count, data, size);
    bytes->count += size;
}
