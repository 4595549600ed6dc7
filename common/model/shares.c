#include "model/shares.h"

#include "base/memory.h"
#include "base/text.h"

const char *share_kind_name(enum share_kind kind)
{
    static const char *const names[SHARE_KIND_COUNT] = {
        "unknown",       "vm",     "process", "kernel", "own-vcpu", "own-vmm",        "quota",
        "guest-process", "cgroup", "msr",     "port",   "mmio",     "system-register"};
    return names[kind];
}

static struct share *find(const share_vec *shares, const struct share *part)
{
    VEC_EACH(share, shares)
        if (share->kind == part->kind && share->id == part->id &&
            (part->kind >= SHARE_MSR || text_equal(share->name, part->name)))
            return share;
    return NULL;
}

void shares_add(share_vec *shares, const struct share *part, size_t most)
{
    struct share *share = find(shares, part), rest = {.amount = part->amount};
    if (!share && shares->count + 1 >= most) {
        part = &rest;
        share = find(shares, part);
    }
    if (!share) {
        VEC_PUSH(shares, *part);
        return;
    }
    share->amount = quantity_add(share->amount, part->amount);
    if (part->name[0])
        TEXT_COPY(share->name, part->name);
}

void shares_add_by_name(share_vec *shares, const struct share *part)
{
    VEC_EACH(known, shares) {
        if (known->kind == part->kind && text_equal(known->name, part->name)) {
            known->amount = quantity_add(known->amount, part->amount);
            return;
        }
    }
    shares_add(shares, part, SHARES_MAX);
}

void shares_add_all(share_vec *sums, const share_vec *parts)
{
    VEC_EACH(part, parts)
        shares_add(sums, part, SHARES_TOTAL_MAX);
}

void shares_between(share_vec *rise, const share_vec *before, const share_vec *now)
{
    *rise = (share_vec){0};
    VEC_EACH(share, now) {
        const struct share *earlier = find(before, share);
        struct share part = *share;
        part.amount -= earlier && earlier->amount <= share->amount ? earlier->amount : 0;
        if (part.amount > 0)
            VEC_PUSH(rise, part);
    }
    shares_sort(rise);
}

static int largest_first(const void *left, const void *right)
{
    const struct share *one = left, *other = right;
    if (one->amount != other->amount)
        return one->amount > other->amount ? -1 : 1;
    return one->id != other->id ? (one->id > other->id) - (one->id < other->id)
                                : strcmp(one->name, other->name);
}

void shares_sort(share_vec *shares)
{
    VEC_SORT(shares, largest_first);
}

void shares_drop_idle(share_vec *shares, share_vec *before)
{
    for (size_t i = shares->count > SHARES_MAX / 2 ? shares->count : 0; i > 0; i--) {
        const struct share *earlier = find(before, &shares->items[i - 1]);
        if (earlier && earlier->amount == shares->items[i - 1].amount)
            VEC_REMOVE(shares, i - 1);
    }
    VEC_FREE(before);
    *before = *shares;
    VEC_UNSHARE(before);
}
