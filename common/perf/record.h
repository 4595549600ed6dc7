/* Parses the records of a perf ring buffer. */
#pragma once

#include <linux/perf_event.h>

#include "base/vec.h"

/* The bits of sample_type that can be parsed. */
#define PERF_RECORD_FIELDS                                                                                   \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |       \
     PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | \
     PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

/* Fields that a record does not have are 0. Pointers point into the record's bytes. */
struct perf_record {
    uint32_t type; /* PERF_RECORD_* */
    uint16_t misc;
    /*
     * The task that the record is about; for FORK, the new task. If the record's body names none, it comes
     * from the sample fields or sample_id_all.
     */
    uint32_t pid, tid;
    uint32_t cpu;
    uint64_t time_ns, id;

    /* FORK: the task that made it. EXIT: its parent. SWITCH_CPU_WIDE: the next or the previous task. */
    uint32_t other_pid, other_tid;
    const char *name; /* COMM: the new name. MMAP and MMAP2: the file. Terminated, and untrusted. */
    uint64_t lost;    /* LOST and LOST_SAMPLES */

    struct {
        uint64_t ip, address, period;
        const uint64_t *callchain; /* with the kernel's PERF_CONTEXT_* marks */
        size_t callchain_count;
        const uint8_t *raw; /* aligned to 4 bytes only */
        size_t raw_size;
        uint64_t registers_abi;    /* PERF_SAMPLE_REGS_ABI_*, of user mode */
        const uint64_t *registers; /* one for each bit of sample_regs_user, unless there is no ABI */
        const uint8_t *stack;      /* from the user stack pointer on */
        size_t stack_size;         /* as much as the kernel could copy */
    } sample;

    struct {
        uint64_t start, length, offset;
        /* MMAP2, without PERF_RECORD_MISC_MMAP_BUILD_ID. */
        uint32_t major, minor;
        uint64_t inode;
    } mapping;
};

/*
 * Parses one record of an event that was opened with `attr`. `bytes` must be 8-byte aligned. For a type that
 * is not named above, only the header and sample_id_all are parsed. Fails if the record is truncated.
 */
bool perf_record_parse(const struct perf_event_attr *attr, const void *bytes, size_t size,
                       struct perf_record *record);

/*
 * Appends a copy of a record that was parsed from `bytes`. A sample takes up all of sample_stack_user in the
 * ring, but the copy leaves out what the stack did not fill.
 */
void perf_record_append(byte_vec *copies, const void *bytes, const struct perf_record *record);
