#include "privileged/discover/vcpu_clues.h"

#include <ctype.h>
#include <limits.h>
#include <linux/kvm.h>
#include <sys/syscall.h>

#include "base/text.h"

enum {
    VCPU_NUMBER_LIMIT = 1 << 16,
    FIELD_STATE = 3,
    FIELD_FLAGS = 9,
    FIELD_GUEST_TIME = 43,
    FLAG_IO_WORKER = 0x10,
    FLAG_USER_WORKER = 0x4000,
};

bool vcpu_clue_from_name(const char *name, uint32_t *vcpu)
{
    static const struct {
        const char *before, *after;
    } forms[] = {{"CPU ", "/KVM"}, {"fc_vcpu ", ""}, {"vcpu", ""}, {"crosvm_vcpu", ""}, {"kvm-vcpu-", ""}};
    for (size_t i = 0; i < ARRAY_COUNT(forms); i++) {
        const char *digits = text_after(name, forms[i].before);
        if (!digits || !isdigit((unsigned char)*digits))
            continue;
        char *end;
        unsigned long number = strtoul(digits, &end, 10);
        if (number < VCPU_NUMBER_LIMIT && text_equal(end, forms[i].after)) {
            *vcpu = (uint32_t)number;
            return true;
        }
    }
    return false;
}

int vcpu_clue_from_syscall(const char *text)
{
    char *next;
    if (strtol(text, &next, 10) != SYS_ioctl)
        return -1;
    unsigned long fd = strtoul(next, &next, 16);
    return (uint32_t)strtoul(next, NULL, 16) == KVM_RUN && fd <= INT_MAX ? (int)fd : -1;
}

static uint64_t stat_field(const char *text, int wanted)
{
    const char *space = strrchr(text, ')');
    for (int field = FIELD_STATE; space && field <= wanted; field++)
        space = strchr(space + 1, ' ');
    return space ? strtoull(space, NULL, 10) : 0;
}

bool vcpu_clue_from_stat(const char *text)
{
    return stat_field(text, FIELD_GUEST_TIME) > 0;
}

bool vcpu_clue_is_kernel_worker(const char *text, const char *leader)
{
    /* Before Linux 5.17, FLAG_USER_WORKER's bit could be PF_USED_ASYNC, which every task inherits from init.
     */
    uint64_t own = stat_field(text, FIELD_FLAGS) & ~stat_field(leader, FIELD_FLAGS);
    return own & (FLAG_IO_WORKER | FLAG_USER_WORKER);
}

void vcpu_clues_deduce(vcpu_thread_vec *threads, size_t vcpus, bool made_in_order)
{
    if (threads->count != vcpus)
        return;
    size_t unnumbered = 0, left_over = vcpus * (vcpus - 1) / 2; /* the sum of the numbers not yet taken */
    for (size_t i = 0; i < vcpus; i++) {
        uint32_t vcpu = threads->items[i].vcpu;
        if (vcpu == VCPU_UNNUMBERED) {
            unnumbered++;
        } else {
            left_over -= vcpu;
            made_in_order &= vcpu == i;
        }
    }
    for (size_t i = 0; i < vcpus; i++) {
        if (threads->items[i].vcpu == VCPU_UNNUMBERED && (made_in_order || unnumbered == 1))
            threads->items[i].vcpu = (uint32_t)(made_in_order ? i : left_over);
    }
}
