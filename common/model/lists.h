/* The one shape of a list: rows that each have a kind, a key and named figures. lists.def has the lists. */
#pragma once

#include "base/vec.h"
#include "model/status.h"

/* Recordings and the wire hold these numbers: only add at the end. */
enum row_kind {
    ROW_UNKNOWN,
    /* What a vCPU waited for. The id is a pid on the host, or 0. */
    ROW_VM,
    ROW_PROCESS,
    ROW_KERNEL,
    ROW_OWN_VCPU,
    ROW_OWN_VMM,
    ROW_QUOTA,
    /* What a target waited for. The id is a pid in the guest, or 0. */
    ROW_GUEST_PROCESS,
    ROW_CGROUP,
    /* What a guest accessed. The id is the address. */
    ROW_MSR,
    ROW_PORT,
    ROW_MMIO,
    ROW_SYSTEM_REGISTER,
    /* The id of a device is its number, and that of a limit is an enum disk_limit. */
    ROW_DEVICE,
    ROW_LIMIT,
    ROW_BALLOON,
    ROW_THREAD,
    ROW_ADDRESS, /* on a network */
    ROW_FUNCTION,
    ROW_KIND_COUNT,
};

enum {
    ROW_NAME_SIZE = 128,
    /* A row's figures are cumulative up to here, and from here on they are levels. */
    ROW_FIRST_LEVEL = 9,
    ROW_FIGURES = 11,
    LIST_ROWS_MAX = 64,        /* in a reading */
    LIST_TOTAL_ROWS_MAX = 256, /* in a total; further rows are added up as one that is unknown */
};

/* The places of figures in the rows of the lists that have several. */
enum {
    HOLDER_OWN_NS = 1,    /* the part of the wait that was behind the target's own threads */
    HOLDER_KERNEL_NS = 2, /* the part that was behind kernel threads */
    QUOTA_NS = ROW_FIRST_LEVEL,
    QUOTA_PERIOD_NS,

    DISK_WAIT_NS = 0, /* the sum of the times of the requests that were completed */
    DISK_READS,
    DISK_WRITES,
    DISK_READ_BYTES,
    DISK_WRITE_BYTES,
    DISK_BUSY_NS,  /* it had a request */
    DISK_STUCK_NS, /* it had one, and completed none from one reading to the next */
    DISK_ALL_REQUESTS,
    DISK_ALL_BYTES,
    DISK_DEPTH = ROW_FIRST_LEVEL, /* how many requests its driver takes at once */

    INTERFACE_RX_DROPS = 0,
    INTERFACE_TX_DROPS,
    INTERFACE_RX_PACKETS,
    INTERFACE_TX_PACKETS,
    INTERFACE_RX_BYTES,
    INTERFACE_TX_BYTES,

    PEER_HELD_NS = 1, /* the part of the wait that held up a request */
    PEER_SLOW_NS,     /* the part of that in which the call was slow already */
    PEER_SAMPLES,     /* how many such calls were seen, and the sum of their ages */
    PEER_AGE_NS,
    PEER_PORT = ROW_FIRST_LEVEL,
    PEER_MAC,

    /* The parts of a wait for a lock, by what its holder did. */
    LOCK_RUNNING_NS = 1,
    LOCK_DISK_NS,
    LOCK_TIMER_NS,
    LOCK_REPLY_NS,
    LOCK_OTHER_LOCK_NS,

    FUNCTION_RUNNING_NS = 1,
    FUNCTION_RUNNERS_CALLER_NS,
    FUNCTION_WAITING_NS,
    FUNCTION_WAITERS_CALLER_NS,
    FUNCTION_HOLDING_NS,

    USER_REQUESTS = 1,
    THREAD_WAIT_NS = 1,
    LIMIT_REACHED_NS = 1, /* of `disk_limits` */
    LIMIT_VALUE = ROW_FIRST_LEVEL,
    MEMORY_MAX_BYTES = ROW_FIRST_LEVEL, /* each only if that limit was reached */
    MEMORY_HIGH_BYTES,
    MEMORY_HELD_BYTES = ROW_FIRST_LEVEL,
    MEMORY_TOTAL_BYTES,
};

/* The names of those places, for the lists that share them. */
#define DISK_FIGURES "wait_ns", "reads", "writes", "read_bytes", "write_bytes", "busy_ns", "stuck_ns"
#define INTERFACE_FIGURES "rx_drops", "tx_drops", "rx_packets", "tx_packets", "rx_bytes", "tx_bytes"
#define MEMORY_LIMIT_FIGURES "reached_ns", [MEMORY_MAX_BYTES] = "max_bytes", "high_bytes"
#define MEMORY_HOLDER_FIGURES "short_ns", [MEMORY_HELD_BYTES] = "bytes", "total_bytes"

/* Two rows are the same if their kinds and ids are equal, and their names too unless the id is an address. */
struct list_row {
    enum row_kind kind;
    uint64_t id;
    char name[ROW_NAME_SIZE]; /* may be empty */
    union {
        uint64_t amount;               /* the first figure, by which rows are ranked */
        uint64_t figures[ROW_FIGURES]; /* any but the first may be UNMEASURED */
    };
};

/*
 * A vector, for the macros of base/vec.h. In a reading, a row may be left out once its figures have stopped
 * rising, and may then start again from zero. A snapshot has the rows that rose, the largest first.
 */
struct list {
    struct list_row *items;
    size_t count, capacity;
    bool is_measured;
};

/* What tells rows apart in the outputs. */
enum list_key {
    KEY_NAME,
    KEY_PROCESS, /* the kind, the name and the pid */
    KEY_ADDRESS, /* the kind and the address, with a name beside them */
};

struct list_type {
    const char *name;
    const char *view; /* in SQL */
    enum list_key key;
    bool is_fixed; /* it has its own field in protocol 1, and is measured whenever `queued_ns` is */
    const char *figures[ROW_FIGURES]; /* their names; one that ends in "_ns" is a time */
    /* Only a list of the host can be a metric, because a guest must not choose labels. It has the amounts. */
    struct {
        const char *name, *help;
        size_t most_series;    /* in one VM */
        uint64_t least_amount; /* in one interval, for a row to take another's series */
    } metric;
};

/* For an includer of lists.def that declares the fields. */
#define LIST_FIELD(name, ...) struct list name;

enum host_list {
#define HOST_LIST(name, ...) HOST_LIST_##name,
#include "model/lists.def"
    HOST_LIST_COUNT
};

enum guest_list {
#define GUEST_LIST(name, ...) GUEST_LIST_##name,
#include "model/lists.def"
    GUEST_LIST_COUNT
};

enum target_list {
#define TARGET_LIST(name, ...) TARGET_LIST_##name,
#include "model/lists.def"
    TARGET_LIST_COUNT
};

extern const struct list_type host_lists[HOST_LIST_COUNT], guest_lists[GUEST_LIST_COUNT],
    target_lists[TARGET_LIST_COUNT], reason_list;

const char *row_kind_name(enum row_kind kind);

static inline bool row_has_address(const struct list_row *row)
{
    return row->kind >= ROW_MSR && row->kind <= ROW_SYSTEM_REGISTER;
}

bool row_is_same(const struct list_row *one, const struct list_row *other);
/* Cleans a path for a row's name. One that is too long keeps its end, after "...". */
void row_name_path(struct list_row *row, const char *path);

/* Adds `part` to the same row. If that takes more than `most` rows, it goes to the unknown one. */
void list_add(struct list *list, const struct list_row *part, size_t most);
/* The same up to LIST_ROWS_MAX, but rows of one kind and name are one row, which keeps its first id. */
void list_add_by_name(struct list *list, const struct list_row *part);
/* Processes of one name, such as a backup's jobs that come and go, are one row. VMs of one name are not. */
void list_add_holder(struct list *list, const struct list_row *holder);
void list_sort(struct list *list);
/* Makes room in a reading that is over half full, by dropping the rows that have not risen since `before`. */
void list_drop_idle(struct list *list, struct list *before);

/*
 * For the kernel's own counters, which began long ago and can be reset. Returns what the rows of `now` have
 * gained since `last`, which then takes their place. A row that is new or went back is only a baseline.
 */
struct list list_take_rises(struct list *last, struct list now);

/* A cumulative list that stays within the size of a reading. All zeroes is one that is not measured. */
struct list_total {
    struct list rows, before;
};

void list_total_deinit(struct list_total *total);
void list_total_add(struct list_total *total, const struct list_row *part);
/* Replaces a reading's list with a copy. */
void list_total_read(struct list_total *total, bool is_measured, struct list *reading);

/* These take all the lists of one owner. */
void lists_release(struct list *lists, size_t count);
/* After they were copied by assignment, gives the copies rows of their own. */
void lists_unshare(struct list *lists, size_t count);
/* Overwrites `rises`, which hold nothing, with the rows that rose. */
void lists_between(struct list *rises, const struct list *before, const struct list *now, size_t count);
void lists_add(struct list *sums, const struct list *parts, size_t count);
void lists_sort(struct list *lists, size_t count);
