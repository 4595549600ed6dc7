/* The checks of a VM's CPUs and clock, and of the host's. */
#include <string.h>

#include "analysis/doctor/judges.h"

#define IS_AMONG(names, name) (text_find(names, ARRAY_COUNT(names), name) >= 0)

/* A quota may fall this many CPUs short, as in platforms that hold some back for the VMM. */
#define TOLERATED_CPUS 0.5

static const struct {
    const char *name, *qemu_name;
} features[] = {
    {"AES", "aes"}, {"CLMUL", "pclmulqdq"}, {"SHA", "sha-ni"}, {"AVX2", "avx2"}, {"PCID", "pcid"}};

static bool is_model(const char *option, const char *const *models, size_t count)
{
    char model[SETTING_TEXT_SIZE];
    TEXT_FORMAT(model, "%.*s", (int)strcspn(option, ","), option);
    return text_find(models, count, model) >= 0;
}

/* QEMU's default on x86 is the first. */
static bool is_bare_model(const char *option)
{
    static const char *const models[] = {"", "qemu64", "kvm64", "qemu32", "kvm32"};
    return is_model(option, models, ARRAY_COUNT(models));
}

static bool is_host_model(const char *option)
{
    static const char *const models[] = {"host", "max"};
    return is_model(option, models, ARRAY_COUNT(models));
}

/* Applies each "+aes", "-aes", "aes=on" and "aes=off" in turn. */
static uint32_t with_flags(uint32_t offered, const char *option)
{
    for (const char *item = strchr(option, ','); item; item = strchr(item + 1, ',')) {
        const char *name = item + 1 + (item[1] == '+' || item[1] == '-');
        size_t length = strcspn(name, "=,");
        bool is_off =
            item[1] == '-' || text_after(name + length, "=off") || text_after(name + length, "=false");
        for (size_t i = 0; i < ARRAY_COUNT(features); i++)
            if (length == strlen(features[i].qemu_name) && memcmp(name, features[i].qemu_name, length) == 0)
                offered = is_off ? offered & ~(1U << i) : offered | 1U << i;
    }
    return offered;
}

static bool find_offered(const struct inspection *seen, uint32_t *offered)
{
    const char *option = seen->cpu_option;
    if (seen->guest && seen->guest->knows_cpu_features)
        *offered = seen->guest->cpu_features;
    else if (option && seen->host && !seen->host->is_x86)
        *offered = CPU_ALL_FEATURES; /* KVM has only the host's model there */
    else if (option && (is_bare_model(option) || is_host_model(option)))
        *offered = with_flags(is_host_model(option) ? CPU_ALL_FEATURES : 0, option);
    else
        return false;
    return true;
}

void judge_cpu_features(const struct inspection *seen, struct check_result *result)
{
    uint32_t offered;
    if (!find_offered(seen, &offered)) {
        check_has_guest(seen, result);
        return;
    }
    /* Without the host, only AES is old enough to be taken for granted. */
    bool knows_host = seen->host && seen->host->knows_cpu_features;
    uint32_t hidden = (knows_host ? seen->host->cpu_features : CPU_AES) & ~offered;
    if (!hidden || (!knows_host && !(seen->guest && seen->guest->is_virtual)))
        return;
    const char *option = seen->cpu_option;
    bool is_named = option && !is_bare_model(option) && !is_host_model(option);
    check_say(result, hidden & CPU_AES && !is_named ? CHECK_WARNING : CHECK_NOTE, "the CPU model hides");
    for (size_t i = 0, count = 0; i < ARRAY_COUNT(features); i++)
        if (hidden >> i & 1)
            TEXT_APPEND(result->text, "%s %s", count++ ? "," : "", features[i].name);
    TEXT_APPEND(result->text, knows_host ? ", which the host has" : ", which nearly every host has");
}

void judge_no_kvm(const struct inspection *seen, struct check_result *result)
{
    if (check_has_host(seen, result) && seen->lacks_kvm)
        check_say(result, CHECK_WARNING, "this QEMU runs without KVM");
}

void judge_too_many_vcpus(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_placement(seen, result))
        return;
    uint32_t vcpus = seen->vm->vcpus;
    int cpus = CPU_COUNT(&seen->placement->cpus);
    double quota = seen->placement->quota_cpus;
    if (cpus > 0 && vcpus > (uint32_t)cpus)
        check_say(result, CHECK_WARNING, "it has %u vCPUs, and may use %d host CPU%s", vcpus, cpus,
                  cpus == 1 ? "" : "s");
    else if (quota > 0 && vcpus > 1 && vcpus > quota + TOLERATED_CPUS)
        check_say(result, CHECK_WARNING, "it has %u vCPUs, and a quota of %.2f CPUs", vcpus, quota);
}

void judge_shared_pinning(const struct inspection *seen, struct check_result *result)
{
    if (check_has_placement(seen, result) && seen->pinned_beside)
        check_say(result, CHECK_WARNING,
                  "its vCPUs are pinned to host CPUs to which those of %s are pinned too",
                  seen->pinned_beside);
}

void judge_numa(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_placement(seen, result))
        return;
    uint64_t cpu_nodes = 0, memory_nodes = seen->placement->memory_nodes;
    for (size_t node = 0; node < seen->host->node_count; node++) {
        cpu_set_t both;
        CPU_AND(&both, &seen->host->cpus_of_node[node], &seen->placement->cpus);
        cpu_nodes |= (uint64_t)(CPU_COUNT(&both) > 0) << node;
    }
    if (cpu_nodes && memory_nodes && !(cpu_nodes & memory_nodes))
        check_say(result, CHECK_WARNING, "its vCPUs run on NUMA node %d, and its memory is bound to node %d",
                  __builtin_ctzll(cpu_nodes), __builtin_ctzll(memory_nodes));
}

void judge_clocksource(const struct inspection *seen, struct check_result *result)
{
    static const char *const trapping[] = {"hpet", "acpi_pm", "pit"};
    static const char *const quick[] = {
        "", "tsc", "tsc-early", "kvm-clock", "arch_sys_counter", "hyperv_clocksource_tsc_page"};
    if (!check_has_guest(seen, result) || IS_AMONG(quick, seen->guest->clocksource))
        return;
    check_say(result, IS_AMONG(trapping, seen->guest->clocksource) ? CHECK_WARNING : CHECK_NOTE,
              "the guest's clock source is %s; it has %s", seen->guest->clocksource,
              seen->guest->clocksources);
}

/* With intel_pstate and amd-pstate-epp, "powersave" follows the load, and the preference says how readily. */
void judge_governor(const struct inspection *seen, struct check_result *result)
{
    static const char *const own_scaling[] = {"intel_pstate", "amd-pstate-epp"};
    if (!check_has_host(seen, result) || !text_equal(seen->host->governor, "powersave"))
        return;
    if (!IS_AMONG(own_scaling, seen->host->frequency_driver))
        check_say(result, CHECK_WARNING,
                  "the host's governor is powersave, which keeps the lowest frequency");
    else if (text_equal(seen->host->energy_preference, "power"))
        check_say(result, CHECK_NOTE,
                  "the host's governor is powersave, with the energy preference \"power\"");
}

void judge_split_lock(const struct inspection *seen, struct check_result *result)
{
    if (check_has_host(seen, result) && seen->host->throttles_split_locks)
        check_say(result, CHECK_NOTE, "the host throttles split locks, which few guests make");
}

void judge_vpmu(const struct inspection *seen, struct check_result *result)
{
    const struct vpmu_state *vpmu = seen->vpmu;
    if (!vpmu || vpmu->status == VPMU_UNKNOWN)
        check_say(result, CHECK_UNCHECKED, "it needs an answer from an agent of this version");
    else if (vpmu->status != VPMU_WORKING)
        check_say(result, CHECK_NOTE, "the vPMU is %s%s%s%s", vpmu_status_name(vpmu->status),
                  vpmu->reason[0] ? " (" : "", vpmu->reason, vpmu->reason[0] ? ")" : "");
}
