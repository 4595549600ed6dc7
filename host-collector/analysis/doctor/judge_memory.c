/* The checks of a VM's memory. */
#include "analysis/doctor/judges.h"

/* Each of these is one part in so many of the VM's memory. */
enum {
    NOTABLE_PARTS = 20,
    SHORT_PARTS = 10,
    MUCH_SWAP_PARTS = 5,
};

void judge_no_huge_pages(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_placement(seen, result) || seen->placement->hugetlb_bytes)
        return;
    bool is_shared = seen->placement->shared_bytes > seen->placement->private_bytes;
    const char *mode = is_shared ? seen->host->shared_huge_pages : seen->host->huge_pages;
    /* virtiofs and vhost-user need shared memory, which has no huge pages by default. */
    if (text_equal(mode, "never") || text_equal(mode, "deny"))
        check_say(result, is_shared ? CHECK_NOTE : CHECK_WARNING,
                  "the host has transparent huge pages off%s, and the VM has no others",
                  is_shared ? " for shared memory" : "");
    else if (seen->placement->refuses_huge_pages)
        check_say(result, CHECK_WARNING,
                  "the VMM has transparent huge pages turned off for itself, and no others");
}

void judge_balloon(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_guest(seen, result))
        return;
    const struct guest_settings *guest = seen->guest;
    char balloon[TEXT_NUMBER_SIZE], available[TEXT_NUMBER_SIZE];
    if (guest->balloon_bytes > guest->memory_bytes / NOTABLE_PARTS)
        check_say(result,
                  guest->available_bytes < guest->memory_bytes / SHORT_PARTS ? CHECK_WARNING : CHECK_NOTE,
                  "the balloon holds %s, and the guest has %s available",
                  text_bytes(guest->balloon_bytes, balloon), text_bytes(guest->available_bytes, available));
}

/* Pages that nobody touches cost nothing there, and only `why` can tell. */
void judge_host_swap(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_placement(seen, result))
        return;
    const struct placement *memory = seen->placement;
    uint64_t all = memory->private_bytes + memory->shared_bytes + memory->hugetlb_bytes + memory->swap_bytes;
    char swapped[TEXT_NUMBER_SIZE], used[TEXT_NUMBER_SIZE];
    if (memory->swap_bytes > all / NOTABLE_PARTS)
        check_say(result, memory->swap_bytes > all / MUCH_SWAP_PARTS ? CHECK_WARNING : CHECK_NOTE,
                  "%s of the %s that the VM has used is in the host's swap",
                  text_bytes(memory->swap_bytes, swapped), text_bytes(all, used));
}

void judge_memory_limit(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_placement(seen, result) || !seen->placement->memory_limit ||
        seen->placement->hugetlb_bytes)
        return;
    uint64_t size = seen->config ? seen->config->memory_bytes : seen->guest ? seen->guest->memory_bytes : 0;
    char limit[TEXT_NUMBER_SIZE], whole[TEXT_NUMBER_SIZE];
    if (!size)
        check_say(result, CHECK_UNCHECKED, "the VM's size is not known");
    else if (seen->placement->memory_limit < size)
        check_say(result, CHECK_WARNING, "its cgroup may use %s, and the VM has %s",
                  text_bytes(seen->placement->memory_limit, limit), text_bytes(size, whole));
}
