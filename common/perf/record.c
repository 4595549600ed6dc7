#include "perf/record.h"

#include <string.h>

#define TRAILER_FIELDS                                                                                       \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |         \
     PERF_SAMPLE_IDENTIFIER)

/* Reading past the end gives zeroes and sets `short_read`. */
struct record_cursor {
    const uint8_t *next;
    size_t left;
    bool short_read;
};

static const void *take(struct record_cursor *cursor, uint64_t count, size_t item_size)
{
    if (count > cursor->left / item_size) {
        cursor->short_read = true;
        return NULL;
    }
    const void *start = cursor->next;
    cursor->next += count * item_size;
    cursor->left -= count * item_size;
    return start;
}

static uint64_t take_u64(struct record_cursor *cursor)
{
    const uint64_t *value = cursor->short_read ? NULL : take(cursor, 1, sizeof *value);
    return value ? *value : 0;
}

static uint32_t take_u32(struct record_cursor *cursor)
{
    const uint32_t *value = take(cursor, 1, sizeof *value);
    return value ? *value : 0;
}

static const char *take_string(struct record_cursor *cursor)
{
    if (!memchr(cursor->next, '\0', cursor->left))
        cursor->short_read = true;
    return take(cursor, cursor->left, 1);
}

static void take_task(struct record_cursor *cursor, uint32_t *pid, uint32_t *tid)
{
    *pid = take_u32(cursor);
    *tid = take_u32(cursor);
}

/* The fields from TID to CPU come in one order, in a sample and in the trailer of other records. */
static void take_identity(struct record_cursor *cursor, uint64_t fields, struct perf_record *record)
{
    if (fields & PERF_SAMPLE_TID)
        take_task(cursor, &record->pid, &record->tid);
    if (fields & PERF_SAMPLE_TIME)
        record->time_ns = take_u64(cursor);
    if (fields & PERF_SAMPLE_ADDR)
        record->sample.address = take_u64(cursor);
    if (fields & PERF_SAMPLE_ID)
        record->id = take_u64(cursor);
    if (fields & PERF_SAMPLE_STREAM_ID)
        take_u64(cursor);
    if (fields & PERF_SAMPLE_CPU) {
        record->cpu = take_u32(cursor);
        take_u32(cursor);
    }
}

static void take_stack(struct record_cursor *cursor, struct perf_record *record)
{
    uint64_t room = take_u64(cursor);
    if (!room)
        return;
    cursor->short_read |= room % sizeof room != 0;
    record->sample.stack = take(cursor, room, 1);
    uint64_t filled = take_u64(cursor);
    record->sample.stack_size = MIN(filled, room);
}

static void take_sample(struct record_cursor *cursor, const struct perf_event_attr *attr,
                        struct perf_record *record)
{
    uint64_t fields = attr->sample_type;
    if (fields & PERF_SAMPLE_IDENTIFIER)
        record->id = take_u64(cursor);
    if (fields & PERF_SAMPLE_IP)
        record->sample.ip = take_u64(cursor);
    take_identity(cursor, fields, record);
    if (fields & PERF_SAMPLE_PERIOD)
        record->sample.period = take_u64(cursor);
    if (fields & PERF_SAMPLE_CALLCHAIN) {
        record->sample.callchain_count = take_u64(cursor);
        record->sample.callchain = take(cursor, record->sample.callchain_count, sizeof(uint64_t));
    }
    if (fields & PERF_SAMPLE_RAW) {
        record->sample.raw_size = take_u32(cursor);
        record->sample.raw = take(cursor, record->sample.raw_size, 1);
        /* The kernel pads the raw data, so that what follows is aligned. */
        cursor->short_read |=
            fields & (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER) && cursor->left % 8 != 0;
    }
    if (fields & PERF_SAMPLE_REGS_USER && (record->sample.registers_abi = take_u64(cursor)))
        record->sample.registers =
            take(cursor, (uint64_t)__builtin_popcountll(attr->sample_regs_user), sizeof(uint64_t));
    if (fields & PERF_SAMPLE_STACK_USER)
        take_stack(cursor, record);
}

/* Takes sample_id_all's fields off the end. */
static void take_trailer(struct record_cursor *cursor, uint64_t fields, struct perf_record *record)
{
    size_t size = sizeof(uint64_t) * (size_t)__builtin_popcountll(fields);
    if (size > cursor->left) {
        cursor->short_read = true;
        return;
    }
    cursor->left -= size;
    struct record_cursor trailer = {cursor->next + cursor->left, size, false};
    take_identity(&trailer, fields, record);
    if (fields & PERF_SAMPLE_IDENTIFIER)
        record->id = take_u64(&trailer);
}

static void take_mapping(struct record_cursor *cursor, struct perf_record *record)
{
    take_task(cursor, &record->pid, &record->tid);
    record->mapping.start = take_u64(cursor);
    record->mapping.length = take_u64(cursor);
    record->mapping.offset = take_u64(cursor);
    if (record->type == PERF_RECORD_MMAP2) {
        record->mapping.major = take_u32(cursor);
        record->mapping.minor = take_u32(cursor);
        record->mapping.inode = take_u64(cursor);
        take(cursor, 2, sizeof(uint64_t)); /* the inode's generation, the protection and the flags */
    }
    record->name = take_string(cursor);
}

static void take_body(struct record_cursor *cursor, struct perf_record *record)
{
    switch (record->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        take_task(cursor, &record->pid, &record->other_pid);
        take_task(cursor, &record->tid, &record->other_tid);
        record->time_ns = take_u64(cursor);
        break;
    case PERF_RECORD_COMM:
        take_task(cursor, &record->pid, &record->tid);
        record->name = take_string(cursor);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        take_mapping(cursor, record);
        break;
    case PERF_RECORD_SWITCH_CPU_WIDE:
        take_task(cursor, &record->other_pid, &record->other_tid);
        break;
    case PERF_RECORD_LOST:
        record->id = take_u64(cursor);
        record->lost = take_u64(cursor);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        record->lost = take_u64(cursor);
        break;
    default:
        break;
    }
}

bool perf_record_parse(const struct perf_event_attr *attr, const void *bytes, size_t size,
                       struct perf_record *record)
{
    const struct perf_event_header *header = bytes;
    if (size < sizeof *header || header->size < sizeof *header || header->size > size ||
        header->size % 8 != 0)
        return false;
    *record = (struct perf_record){.type = header->type, .misc = header->misc};
    struct record_cursor cursor = {(const uint8_t *)(header + 1), header->size - sizeof *header, false};
    if (header->type == PERF_RECORD_SAMPLE) {
        take_sample(&cursor, attr, record);
    } else {
        take_trailer(&cursor, attr->sample_id_all ? attr->sample_type & TRAILER_FIELDS : 0, record);
        take_body(&cursor, record);
    }
    return !cursor.short_read;
}

void perf_record_append(byte_vec *copies, const void *bytes, const struct perf_record *record)
{
    struct perf_event_header header = *(const struct perf_event_header *)bytes;
    if (!record->sample.stack) {
        byte_vec_append(copies, bytes, header.size);
        return;
    }
    /* The stack is the last field: its room, its bytes, and how many of those are filled. */
    uint64_t filled = record->sample.stack_size, room = (filled + 7) & ~UINT64_C(7);
    size_t start = copies->count;
    byte_vec_append(copies, bytes, (size_t)(record->sample.stack - (const uint8_t *)bytes) - sizeof room);
    byte_vec_append(copies, &room, sizeof room);
    byte_vec_append(copies, record->sample.stack, room);
    byte_vec_append(copies, &filled, room ? sizeof filled : 0);
    header.size = (uint16_t)(copies->count - start);
    memcpy(copies->items + start, &header, sizeof header);
}
