/* A quantity that is split among named parts: a wait by what caused it, or exits by their address. */
#pragma once

#include "base/vec.h"
#include "model/status.h"

/* Recordings and the wire hold these numbers: only add at the end. */
enum share_kind {
    SHARE_UNKNOWN,
    /* What a vCPU waited for. The id is a pid on the host, or 0. */
    SHARE_VM,
    SHARE_PROCESS,
    SHARE_KERNEL,
    SHARE_OWN_VCPU,
    SHARE_OWN_VMM,
    SHARE_QUOTA,
    /* What a target waited for. The id is a pid in the guest, or 0. */
    SHARE_GUEST_PROCESS,
    SHARE_CGROUP,
    /* What a guest accessed. The id is the address. */
    SHARE_MSR,
    SHARE_PORT,
    SHARE_MMIO,
    SHARE_SYSTEM_REGISTER,
    SHARE_KIND_COUNT,
};

enum {
    SHARE_NAME_SIZE = 128,
    SHARES_MAX = 64,        /* in a reading */
    SHARES_TOTAL_MAX = 256, /* in a total; further parts are added up as one that is unknown */
};

/* Two shares are the same part if their kinds and ids are equal, and their names too unless the id is an
 * address. */
struct share {
    enum share_kind kind;
    uint64_t id;
    char name[SHARE_NAME_SIZE]; /* may be empty */
    uint64_t amount;
};

/* In a reading, amounts are cumulative. A part may be left out once it has stopped rising, and start again.
 */
typedef VEC(struct share) share_vec;

const char *share_kind_name(enum share_kind kind);

/* Adds `part` to the share that is the same part. If that takes more than `most` shares, it goes to the
 * unknown one. */
void shares_add(share_vec *shares, const struct share *part, size_t most);
/* The same up to SHARES_MAX, but parts of one kind and name are one part, which keeps its first id. */
void shares_add_by_name(share_vec *shares, const struct share *part);
void shares_add_all(share_vec *sums, const share_vec *parts);
/* Overwrites `rise`, which holds nothing, with the parts that rose, the largest first. */
void shares_between(share_vec *rise, const share_vec *before, const share_vec *now);
void shares_sort(share_vec *shares);
/* Makes room in a reading that is over half full, by dropping the parts that have not risen since `before`.
 */
void shares_drop_idle(share_vec *shares, share_vec *before);
