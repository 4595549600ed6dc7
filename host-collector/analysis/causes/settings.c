#include "analysis/causes/settings.h"

#include "analysis/causes/device_exits.h"
#include "base/text.h"

/* Own work is put down to a setting from this share on. */
#define LEAST_SHARE_OF_WORK 0.5

static void cause_cite_setting(struct cause *cause, const struct vm_snapshot *vm, enum check_id id)
{
    if (!vm_has_finding(&vm->vm, id))
        return;
    cause->setting = check_table[id].code;
    cause->command = NULL;
    check_fix(id, &vm->vm, cause->advice);
    cause_add_evidence(cause, "vmperf doctor finds %s: %s", cause->setting, check_table[id].cost);
}

static bool is_encryption(const struct cause *cause)
{
    static const char *const parts[] = {"aes", "gcm", "ghash", "EVP_Encrypt", "EVP_Decrypt", "EVP_Cipher"};
    for (size_t i = 0; cause->function[0] && i < ARRAY_COUNT(parts); i++)
        if (strcasestr(cause->function, parts[i]))
            return true;
    return false;
}

static bool blames(const struct cause *cause, enum row_kind kind)
{
    return cause->culprit.kind && text_equal(cause->culprit.kind, row_kind_name(kind));
}

void cause_find_setting(struct cause *cause, struct subject subject)
{
    const struct vm_snapshot *vm = subject.vm;
    if (cause->id == CAUSE_own_work && cause->share >= LEAST_SHARE_OF_WORK && is_encryption(cause) &&
        vm->vm.warnings >> CHECK_cpu_features & 1)
        cause_cite_setting(cause, vm, CHECK_cpu_features);
    if (!cause->is_problem)
        return;
    /* The guest's driver spends its exits in interrupts and in kernel threads too, while the target waits. */
    struct device_exits device = device_exits_find(vm);
    bool is_for_device =
        cause->id == CAUSE_exits || (cause->id == CAUSE_io_wait && device.check == CHECK_emulated_disk &&
                                     delays_is_problem(&vm->delays, CAUSE_exits));
    if (is_for_device && device.check != CHECK_COUNT)
        cause_cite_setting(cause, vm, device.check);
    else if (cause->id == CAUSE_host_contention && blames(cause, ROW_OWN_VCPU))
        cause_cite_setting(cause, vm, CHECK_too_many_vcpus);
    else if (cause->id == CAUSE_host_memory && blames(cause, ROW_LIMIT))
        cause_cite_setting(cause, vm, CHECK_memory_limit);
    else if (cause->id == CAUSE_guest_memory && blames(cause, ROW_BALLOON))
        cause_cite_setting(cause, vm, CHECK_balloon);
}
