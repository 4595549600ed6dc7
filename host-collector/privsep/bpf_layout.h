/*
 * The memory that the BPF program shares with the collector. Each vCPU thread takes a row of its own at its
 * first exit and is that row's one writer, so counting needs no atomic operation and shares no cache line.
 * Rows come in banks, which are added as VMs come: memory follows the number of vCPUs.
 */
#pragma once

#include <linux/types.h>

enum {
    LAYOUT_VMS = 4096,
    LAYOUT_BANK_ROWS = 64,
    LAYOUT_BANKS = 128,
    LAYOUT_ROWS = LAYOUT_BANKS * LAYOUT_BANK_ROWS,
    LAYOUT_CELLS = 64, /* a power of two */
    /* The cell for the reasons that find no other. It has no key. */
    LAYOUT_SPILL_CELL = 0,
    LAYOUT_BUCKETS = 112,
    LAYOUT_DETAILS = 128, /* a power of two */
    /* The program can read a record's 32-bit fields that start below this offset. */
    LAYOUT_OFFSET_LIMIT = 72,
};

/* Fixed when the program is loaded. */
struct layout_settings {
    __u32 kind_offset, code_offset;
    __u32 announces_reads; /* KVM traces every MMIO read before it is served, and not only afterwards */
};

struct layout_vm {
    __u32 serial;    /* never 0, and never used twice */
    __u32 row_limit; /* keeps a VMM that churns its threads from taking every row */
    __u64 rows;      /* how many it has taken */
    __u64 lost;      /* exits of threads that got no row */
};

struct layout_cell {
    __u64 key; /* 1 + the exit_key; 0 while the cell is free */
    __u64 count;
};

struct layout_row {
    __u32 serial; /* its VM's; 0 while the row is free */
    __u32 tid;
    __u64 exit_ns; /* of the exit that waits for its entry, or 0 */
    __u64 exit_cell;
    __u64 detailed_ns; /* the `exit_ns` of the last exit whose address was noted */
    __u64 padding[4];
    struct layout_cell cells[LAYOUT_CELLS];
};

struct layout_timed_row {
    struct layout_row counts;
    struct layout_times {
        __u64 time_ns;
        __u32 buckets[LAYOUT_BUCKETS]; /* these wrap, after an hour at the least */
    } times[LAYOUT_CELLS];
};

enum {
    LAYOUT_MSR = 1,
    LAYOUT_PORT,
    LAYOUT_MMIO,
    LAYOUT_SYSTEM_REGISTER
};

struct layout_detailed_row {
    struct layout_timed_row timed;
    struct layout_detail {
        __u64 address;
        __u32 kind, cell; /* the kind is 0 while it is free */
        /* An address that has gone quiet can lose its place. The count then goes on from `first_count`. */
        __u64 count, first_count, last_ns;
    } details[LAYOUT_DETAILS];
};
