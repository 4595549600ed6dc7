#include "system/resources.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "resources/largest_process.h"
#include "resources/statistics.h"
#include "system/containers.h"

enum {
    /* Memory is short if this much is read again each second, or if tasks stall for one part in this many. */
    SHORT_REFAULT_BYTES = 256 * 1024,
    SHORT_STALL_DIVISOR = 50,
    /* The search for the largest process takes at most one part in this many of a CPU. */
    SEARCH_DIVISOR = 500,
};

void guest_resources_deinit(struct guest_resources *resources)
{
    VEC_FREE(&resources->text);
    VEC_FREE(&resources->last_disks);
    VEC_FREE(&resources->last_disk_users);
    VEC_FREE(&resources->last_interfaces);
    list_total_deinit(&resources->disks);
    list_total_deinit(&resources->disk_users);
    list_total_deinit(&resources->memory_holders);
    list_total_deinit(&resources->interfaces);
}

/* It is empty if the file cannot be read, and is valid until the next call. */
static const char *read_text(struct guest_resources *resources, const char *path)
{
    return file_read_all(&resources->text, STATISTICS_FILE_MAX, "%s", path) < 0
               ? ""
               : (const char *)resources->text.items;
}

static uint64_t count(struct resource_counter *counter, uint64_t now, uint64_t unit)
{
    if (now == UNMEASURED)
        return UNMEASURED;
    counter->total += counter->has_last ? quantity_rise(counter->last, now) * unit : 0;
    counter->last = now;
    counter->has_last = true;
    return counter->total;
}

/* Partitions, loop devices and those of the device mapper have no such folder. */
static uint64_t read_queue_depth(const char *disk)
{
    int_vec queues = {0};
    int64_t tags = 0;
    file_list_numbers(&queues, "/sys/block/%s/mq", disk);
    file_read_number(&tags, "/sys/block/%s/mq/0/nr_tags", disk);
    uint64_t depth = (uint64_t)tags * queues.count;
    VEC_FREE(&queues);
    return depth ? depth : UNMEASURED;
}

static uint64_t queue_depth_of(const struct guest_resources *resources, const struct list_row *disk)
{
    VEC_EACH(known, &resources->disks.rows)
        if (row_is_same(known, disk))
            return known->figures[DISK_DEPTH];
    return file_exists("/sys/block/%s/device", disk->name) ? read_queue_depth(disk->name) : 0;
}

static void read_disks(struct guest_resources *resources, uint64_t span_ns, struct guest_reading *reading)
{
    const char *text = read_text(resources, "/proc/diskstats");
    struct list rises =
        statistics_take_disk_rises(&resources->last_disks, statistics_parse_disks(text), span_ns);
    VEC_EACH(disk, &rises) {
        uint64_t *figures = disk->figures, requests = figures[DISK_READS] + figures[DISK_WRITES];
        if (!(requests || figures[DISK_BUSY_NS]) || !(figures[DISK_DEPTH] = queue_depth_of(resources, disk)))
            continue;
        list_total_add(&resources->disks, disk);
        resources->disk_requests += requests;
        resources->disk_bytes += figures[DISK_READ_BYTES] + figures[DISK_WRITE_BYTES];
        resources->disk_wait_ns += figures[DISK_WAIT_NS];
    }
    VEC_FREE(&rises);
    bool is_measured = text[0] || file_exists("/proc/diskstats");
    list_total_read(&resources->disks, is_measured, &reading->disks);
    reading->disk_requests = is_measured ? resources->disk_requests : UNMEASURED;
    reading->disk_bytes = is_measured ? resources->disk_bytes : UNMEASURED;
    reading->disk_wait_ns = is_measured ? resources->disk_wait_ns : UNMEASURED;
}

static void read_disk_users(struct guest_resources *resources, const struct list *now,
                            struct guest_reading *reading)
{
    struct list rises;
    lists_between(&rises, resources->read_ns ? &resources->last_disk_users : now, now, 1);
    VEC_EACH(user, &rises)
        list_total_add(&resources->disk_users, user);
    VEC_FREE(&rises);
    VEC_FREE(&resources->last_disk_users);
    resources->last_disk_users = *now;
    VEC_UNSHARE(&resources->last_disk_users);
    list_total_read(&resources->disk_users, true, &reading->disk_users);
}

static void add_memory_holders(struct guest_resources *resources, uint64_t span_ns, uint64_t balloon_bytes)
{
    uint64_t start_ns = clock_monotonic_ns(), total_bytes = machine_memory_bytes() + balloon_bytes;
    if (start_ns >= resources->next_search_ns) {
        struct list_row largest[LARGEST_PROCESSES];
        largest_processes_find(ROW_GUEST_PROCESS, largest);
        containers_label_process((pid_t)largest->id, largest->name, PROCESS_NAME_SIZE);
        resources->largest = largest[0];
        resources->next_search_ns = start_ns + (clock_monotonic_ns() - start_ns) * SEARCH_DIVISOR;
    }
    resources->largest.amount = span_ns;
    list_total_add(&resources->memory_holders, &resources->largest);
    if (balloon_bytes)
        list_total_add(
            &resources->memory_holders,
            &(struct list_row){ROW_BALLOON, .name = "balloon",
                               .figures = {span_ns, [MEMORY_HELD_BYTES] = balloon_bytes, total_bytes}});
}

static void read_memory(struct guest_resources *resources, uint64_t span_ns, struct guest_reading *reading)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), refaulted = resources->refaults.total,
             stalled = resources->stall.total;
    reading->memory_stall_ns = count(
        &resources->stall, statistics_find(read_text(resources, "/proc/pressure/memory"), "total"), 1000);
    const char *text = read_text(resources, "/proc/vmstat");
    reading->refault_bytes =
        count(&resources->refaults,
              quantity_add(statistics_find(text, "workingset_refault_file"), statistics_find(text, "pswpin")),
              page);
    reading->oom_kills = count(&resources->oom_kills, statistics_find(text, "oom_kill"), 1);
    uint64_t balloon =
        quantity_rise(statistics_find(text, "balloon_deflate"), statistics_find(text, "balloon_inflate"));
    if ((double)(resources->refaults.total - refaulted) >
            SHORT_REFAULT_BYTES * (double)span_ns / (double)NS_PER_SECOND ||
        resources->stall.total - stalled > span_ns / SHORT_STALL_DIVISOR)
        add_memory_holders(resources, span_ns, quantity_or_zero(balloon) * page);
    list_total_read(&resources->memory_holders, reading->refault_bytes != UNMEASURED,
                    &reading->memory_holders);
}

static void read_network(struct guest_resources *resources, struct guest_reading *reading)
{
    const char *text = read_text(resources, "/proc/net/dev");
    struct list rises = list_take_rises(&resources->last_interfaces, statistics_parse_interfaces(text));
    /* A container's interface has no device, and its packets are counted again on their way out. */
    VEC_EACH(interface, &rises)
        if ((interface->figures[INTERFACE_RX_PACKETS] || interface->figures[INTERFACE_TX_PACKETS]) &&
            file_exists("/sys/class/net/%s/device", interface->name))
            list_total_add(&resources->interfaces, interface);
    VEC_FREE(&rises);
    list_total_read(&resources->interfaces, text[0], &reading->interfaces);
    reading->tcp_retransmits =
        count(&resources->retransmits,
              statistics_find_column(read_text(resources, "/proc/net/snmp"), "Tcp:", "RetransSegs"), 1);
    reading->listen_overflows = count(
        &resources->overflows,
        statistics_find_column(read_text(resources, "/proc/net/netstat"), "TcpExt:", "ListenOverflows"), 1);
}

void guest_resources_read(struct guest_resources *resources, const struct list *disk_users,
                          struct guest_reading *reading)
{
    uint64_t now_ns = clock_monotonic_ns(), span_ns = resources->read_ns ? now_ns - resources->read_ns : 0;
    read_disks(resources, span_ns, reading);
    if (disk_users)
        read_disk_users(resources, disk_users, reading);
    read_memory(resources, span_ns, reading);
    read_network(resources, reading);
    resources->read_ns = now_ns;
}
