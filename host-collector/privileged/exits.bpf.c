/* Counts and times exits in the kernel. bpf_layout.h describes the memory, exits_bpf.c fills the maps. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "privsep/bpf_layout.h"

/* A program that returns 0 hides the event from every user of perf on the machine. */
#define KEEP_EVENT 1

#define DETAIL_PROBES 8
#define MMIO_READ_SERVED 1 /* the kernel's KVM_TRACE_MMIO_READ */

const volatile struct layout_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, LAYOUT_VMS);
    __type(key, __u32);   /* a VMM's pid */
    __type(value, __u32); /* its index in `vms` */
} watched SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, LAYOUT_VMS);
    __type(key, __u32);
    __type(value, struct layout_vm);
} vms SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, LAYOUT_ROWS);
    __type(key, __u64);   /* pid and tid */
    __type(value, __u32); /* the number of its row */
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(max_entries, LAYOUT_ROWS);
    __uint(value_size, sizeof(__u32));
} free_rows SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, LAYOUT_BANKS);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} banks SEC(".maps");

/*
 * The verifier allows only constant offsets into a record, and a copy through a helper would cost more than
 * the counting. It knows `offset`, and removes every other case. The assembly keeps clang from folding the
 * cases into one load at a computed offset.
 */
#define FIELD_AT(constant)                                                                                   \
    case constant:                                                                                           \
        __asm__ volatile("%0 = *(u32 *)(%1 + " #constant ")" : "=r"(value) : "r"(record));                   \
        break

static __always_inline __u64 read_field(void *record, __u32 offset)
{
    __u64 value = 0;
    switch (offset) {
        FIELD_AT(8);
        FIELD_AT(12);
        FIELD_AT(16);
        FIELD_AT(20);
        FIELD_AT(24);
        FIELD_AT(28);
        FIELD_AT(32);
        FIELD_AT(36);
        FIELD_AT(40);
        FIELD_AT(44);
        FIELD_AT(48);
        FIELD_AT(52);
        FIELD_AT(56);
        FIELD_AT(60);
        FIELD_AT(64);
        FIELD_AT(68);
    }
    return value;
}

static __always_inline struct layout_row *row_at(__u32 number)
{
    __u32 bank_number = number / LAYOUT_BANK_ROWS, index = number % LAYOUT_BANK_ROWS;
    void *bank = bpf_map_lookup_elem(&banks, &bank_number);
    return bank ? bpf_map_lookup_elem(bank, &index) : NULL;
}

/* Gives a thread its row, if it belongs to a watched VM. */
static __always_inline struct layout_row *take_row(__u64 thread)
{
    __u32 pid = thread >> 32, number = 0;
    __u32 *index = bpf_map_lookup_elem(&watched, &pid);
    struct layout_vm *vm = index ? bpf_map_lookup_elem(&vms, index) : NULL;
    if (!vm)
        return NULL;

    if (vm->rows < vm->row_limit && bpf_map_pop_elem(&free_rows, &number) == 0) {
        struct layout_row *row = row_at(number);
        if (row && bpf_map_update_elem(&threads, &thread, &number, BPF_ANY) == 0) {
            row->tid = (__u32)thread;
            row->serial = vm->serial;
            __sync_fetch_and_add(&vm->rows, 1);
            return row;
        }
        bpf_map_push_elem(&free_rows, &number, 0);
    }
    __sync_fetch_and_add(&vm->lost, 1);
    return NULL;
}

static __always_inline struct layout_row *row_of_exit(void)
{
    __u64 thread = bpf_get_current_pid_tgid();
    __u32 *number = bpf_map_lookup_elem(&threads, &thread);
    return number ? row_at(*number) : take_row(thread);
}

/* Counts the exit in a table with open addressing, and returns its cell. */
static __always_inline __u64 count(struct layout_row *row, void *record)
{
    __u64 kind = read_field(record, settings.kind_offset), code = read_field(record, settings.code_offset);
    __u64 key = (kind << 32 | code) + 1;
    __u64 start = key * 0x9e3779b97f4a7c15ULL >> 58;

#pragma nounroll
    for (__u64 step = 0; step < LAYOUT_CELLS; step++) {
        __u64 index = (start + step) % LAYOUT_CELLS;
        struct layout_cell *cell = &row->cells[index];
        if (cell->key != key) {
            if (cell->key || index == LAYOUT_SPILL_CELL)
                continue;
            cell->key = key;
        }
        cell->count++;
        return index;
    }
    row->cells[LAYOUT_SPILL_CELL].count++;
    return LAYOUT_SPILL_CELL;
}

/* The same scale as exit_bucket_of. */
static __always_inline __u64 bucket_of(__u64 ns)
{
    if (ns < 128)
        return 0;
    if (ns >> 35)
        return LAYOUT_BUCKETS - 1;
    __u64 top = ns >> 5, octave = 0;
#pragma unroll
    for (int shift = 16; shift; shift /= 2) {
        if (top >> shift >= 4) {
            top >>= shift;
            octave += shift;
        }
    }
    return 1 + octave * 4 + (top & 3);
}

SEC("tracepoint")
int vmperf_count(void *record)
{
    struct layout_row *row = row_of_exit();
    if (row)
        count(row, record);
    return KEEP_EVENT;
}

SEC("tracepoint")
int vmperf_exit(void *record)
{
    struct layout_row *row = row_of_exit();
    if (row) {
        row->exit_cell = count(row, record);
        row->exit_ns = bpf_ktime_get_ns();
    }
    return KEEP_EVENT;
}

/* Raw, because it needs no field: the kernel then builds no record. */
SEC("raw_tp/kvm_entry")
int vmperf_entry(void *arguments __attribute__((unused)))
{
    __u64 thread = bpf_get_current_pid_tgid();
    __u32 *number = bpf_map_lookup_elem(&threads, &thread);
    struct layout_timed_row *row = number ? (struct layout_timed_row *)row_at(*number) : NULL;
    if (!row || !row->counts.exit_ns)
        return 0;

    __s64 elapsed = bpf_ktime_get_ns() - row->counts.exit_ns;
    /* This clock may step back by a few nanoseconds while the kernel adjusts it. */
    __u64 ns = elapsed > 0 ? elapsed : 0;
    __u64 bucket = bucket_of(ns);
    struct layout_times *times = &row->times[row->counts.exit_cell % LAYOUT_CELLS];
    row->counts.exit_ns = 0;
    times->time_ns += ns;
    /* The verifier must see the bound on the very register that is used. */
    __asm__ volatile("" : "+r"(bucket));
    times->buckets[bucket < LAYOUT_BUCKETS ? bucket : LAYOUT_BUCKETS - 1]++;
    return 0;
}

/* Longer than the usual interval, so that its last exits have been read. */
#define DETAIL_QUIET_NS 1500000000ULL

/* Counts the first access of the exit that is being handled. No program here looks at the data of an access.
 */
static __always_inline int note_access(__u32 kind, __u64 address)
{
    __u64 thread = bpf_get_current_pid_tgid();
    __u32 *number = bpf_map_lookup_elem(&threads, &thread);
    struct layout_detailed_row *row = number ? (struct layout_detailed_row *)row_at(*number) : NULL;
    if (!row || !row->timed.counts.exit_ns || row->timed.counts.detailed_ns == row->timed.counts.exit_ns)
        return 0;
    __u64 now_ns = row->timed.counts.detailed_ns = row->timed.counts.exit_ns;
    __u32 cell = row->timed.counts.exit_cell;
    __u64 start = (address + cell) * 0x9e3779b97f4a7c15ULL >> 57;
#pragma nounroll
    for (__u64 step = 0; step < DETAIL_PROBES; step++) {
        struct layout_detail *detail = &row->details[(start + step) % LAYOUT_DETAILS];
        int is_same = detail->address == address && detail->cell == cell && detail->kind == kind;
        if (!is_same && (!detail->kind || now_ns - detail->last_ns > DETAIL_QUIET_NS)) {
            detail->first_count = detail->count;
            detail->address = address;
            detail->cell = cell;
            detail->kind = kind;
        } else if (!is_same) {
            continue;
        }
        detail->count++;
        detail->last_ns = now_ns;
        break;
    }
    return 0;
}

SEC("raw_tp/kvm_msr") int vmperf_msr(struct bpf_raw_tracepoint_args *context)
{
    return note_access(LAYOUT_MSR, (__u32)context->args[1]);
}

SEC("raw_tp/kvm_pio") int vmperf_port(struct bpf_raw_tracepoint_args *context)
{
    return note_access(LAYOUT_PORT, (__u32)context->args[1]);
}

SEC("raw_tp/kvm_mmio") int vmperf_mmio(struct bpf_raw_tracepoint_args *context)
{
    if (settings.announces_reads && (__u32)context->args[0] == MMIO_READ_SERVED)
        return 0;
    return note_access(LAYOUT_MMIO, context->args[2]);
}

SEC("raw_tp/kvm_fast_mmio") int vmperf_doorbell(struct bpf_raw_tracepoint_args *context)
{
    return note_access(LAYOUT_MMIO, context->args[0]);
}

/* From the syndrome's fields, to op0, op1, CRn, CRm and op2 as an MRS instruction has them. */
SEC("raw_tp/kvm_handle_sys_reg") int vmperf_register(struct bpf_raw_tracepoint_args *context)
{
    __u64 syndrome = context->args[0];
    return note_access(LAYOUT_SYSTEM_REGISTER, (syndrome >> 20 & 3) << 14 | (syndrome >> 14 & 7) << 11 |
                                                   (syndrome >> 10 & 15) << 7 | (syndrome >> 1 & 15) << 3 |
                                                   (syndrome >> 17 & 7));
}
