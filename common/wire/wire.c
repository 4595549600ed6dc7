#include "wire/wire.h"

#include <stdalign.h>

#include "base/scope.h"
#include "base/text.h"

enum {
    BLOCK_SIZE = 8192
};

struct wire_block {
    struct wire_block *next;
    size_t used, size;
    alignas(max_align_t) uint8_t data[];
};

void wire_arena_deinit(struct wire_arena *arena)
{
    while (arena->blocks) {
        struct wire_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->used = 0;
}

static void *take(struct wire_arena *arena, size_t size)
{
    size = roundup(size, alignof(max_align_t));
    struct wire_block *block = arena->blocks;
    if (!block || size > block->size - block->used) {
        size_t room = MAX(size, (size_t)BLOCK_SIZE);
        block = memory_resize(NULL, 1, sizeof *block + room);
        *block = (struct wire_block){.next = arena->blocks, .size = room};
        arena->blocks = block;
        arena->used += room;
    }
    block->used += size;
    return block->data + block->used - size;
}

void *wire_allocate(struct wire_arena *arena, size_t count, size_t size)
{
    return memset(take(arena, count * size), 0, count * size);
}

void *wire_allocate_messages(struct wire_arena *arena, const ProtobufCMessageDescriptor *type, size_t count)
{
    void **messages = wire_allocate(arena, count, sizeof *messages);
    for (size_t i = 0; i < count; i++) {
        messages[i] = take(arena, type->sizeof_message);
        protobuf_c_message_init(type, messages[i]);
    }
    return messages;
}

void wire_pack(const ProtobufCMessage *message, byte_vec *bytes)
{
    VEC_RESERVE(bytes, bytes->count + protobuf_c_message_get_packed_size(message));
    bytes->count += protobuf_c_message_pack(message, bytes->items + bytes->count);
}

struct unpack_budget {
    struct wire_arena *arena;
    bool spent;
};

static void *allocate_within_budget(void *data, size_t size)
{
    struct unpack_budget *budget = data;
    budget->spent |= size > WIRE_DECODED_MAX || budget->arena->used + size > WIRE_DECODED_MAX;
    return budget->spent ? NULL : take(budget->arena, size);
}

/* Freed memory is not refunded, so the budget also bounds the work of merging a submessage repeatedly. */
static void keep(void *data, void *pointer)
{
    (void)data;
    (void)pointer;
}

void *wire_unpack(struct wire_arena *arena, const ProtobufCMessageDescriptor *type, struct wire_bytes bytes,
                  struct error *error)
{
    struct unpack_budget budget = {.arena = arena};
    ProtobufCAllocator allocator = {allocate_within_budget, keep, &budget};
    const uint8_t *data = bytes.data ? bytes.data : (const uint8_t *)"";
    void *message = protobuf_c_message_unpack(type, &allocator, bytes.size, data);
    if (budget.spent)
        error_set(error, "a %s message takes more than %d MiB to decode", type->short_name,
                  WIRE_DECODED_MAX >> 20);
    else if (!message)
        error_set(error, "a %s message is malformed", type->short_name);
    return budget.spent ? NULL : message;
}

ProtobufCBinaryData wire_text(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

void wire_clean_text(char *buffer, size_t size, ProtobufCBinaryData field)
{
    buffer[0] = '\0';
    if (!field.len)
        return;
    /* Copy a few more bytes than fit, so that no UTF-8 character is split before it is validated. */
    size_t length = MIN(field.len, size + 4);
    AUTO_FREE char *text = memory_allocate(length + 1, 1);
    memcpy(text, field.data, length);
    text_clean(buffer, size, text);
}
