#include "collect/vmm/vm_devices.h"

#include "base/file.h"
#include "base/text.h"
#include "resources/statistics.h"

/* A device that is busy for less of the time holds nobody up, so its other users are not kept. */
#define LEAST_BUSY_SHARE 0.25

void vm_devices_deinit(struct vm_devices *devices)
{
    free(devices->listed);
    VEC_FREE(&devices->uses);
    VEC_FREE(&devices->recent);
    VEC_FREE(&devices->last_interfaces);
    list_total_deinit(&devices->storage);
    list_total_deinit(&devices->users);
    list_total_deinit(&devices->limits);
    list_total_deinit(&devices->interfaces);
}

void vm_devices_follow(struct vm_devices *devices, const byte_vec *reply)
{
    free(devices->listed);
    devices->listed = memory_copy(reply->items, sizeof *devices->listed);
}

/* Its requests are taken to last as long as the device's others. `own` may be NULL. */
static struct list_row row_of(const struct host_disk *disk, const struct list_row *own)
{
    struct list_row row = own ? *own : (struct list_row){0};
    row.kind = ROW_DEVICE;
    row.id = disk->rise.id;
    TEXT_COPY(row.name, disk->rise.name);
    double share = (double)disk_limit_usage(LIMIT_IOPS, &row) / (double)MAX(disk->requests, 1);
    row.figures[DISK_WAIT_NS] = (uint64_t)(share * (double)disk->rise.figures[DISK_WAIT_NS]);
    row.figures[DISK_BUSY_NS] = disk->rise.figures[DISK_BUSY_NS];
    row.figures[DISK_STUCK_NS] = disk->rise.figures[DISK_STUCK_NS];
    row.figures[DISK_ALL_REQUESTS] = disk->requests;
    row.figures[DISK_ALL_BYTES] = disk->bytes;
    return row;
}

static void add_if_stuck(struct list *rows, const struct host_machine *machine, uint32_t number)
{
    const struct host_disk *disk = host_machine_disk(machine, number);
    VEC_EACH(row, rows)
        if (row->id == number)
            return;
    if (disk && disk->rise.figures[DISK_STUCK_NS])
        VEC_PUSH(rows, row_of(disk, NULL));
}

/* Returns the VM's part of each device in this tick. */
static struct list read_storage(struct vm_devices *devices, const struct host_machine *machine, uint32_t pid)
{
    struct list rows = {0};
    if (devices->uses.count)
        devices->recent.count = 0;
    VEC_EACH(use, &devices->uses) {
        const struct host_disk *disk = host_machine_disk(machine, use->device);
        if (disk)
            VEC_PUSH(&rows, row_of(disk, &use->user));
        VEC_PUSH(&devices->recent, use->device);
    }
    devices->uses.count = 0;
    VEC_EACH(number, &devices->recent)
        add_if_stuck(&rows, machine, *number);
    for (size_t i = 0; devices->listed && i < devices->listed->disk_count; i++)
        add_if_stuck(&rows, machine, devices->listed->disks[i]);
    VEC_EACH(row, &rows)
        list_total_add(&devices->storage, row);
    const struct list_row *slowest = disks_find_bottleneck(&rows);
    const struct host_disk *disk = slowest ? host_machine_disk(machine, (uint32_t)slowest->id) : NULL;
    for (size_t i = 0; disk && i < DEVICE_USERS_KEPT; i++)
        if (disk->users[i].id != pid &&
            (double)slowest->figures[DISK_BUSY_NS] >= LEAST_BUSY_SHARE * (double)machine->span_ns)
            list_add_holder(&devices->users.rows, &disk->users[i]);
    rows.is_measured = true;
    return rows;
}

static void read_limits(struct vm_devices *devices, const struct list *storage, uint64_t span_ns)
{
    for (size_t i = 0; devices->listed && i < DISK_LIMITS_MAX; i++) {
        uint64_t kind = devices->listed->limits.items[i].kind,
                 value = devices->listed->limits.items[i].per_second;
        if (!value || kind >= LIMIT_KINDS || value > QUANTITY_MAX)
            return;
        struct list_row row = {ROW_LIMIT, kind, .figures = {span_ns, [LIMIT_VALUE] = value}};
        TEXT_FORMAT(row.name, "%s=%llu", disk_limit_names[kind].qemu, (unsigned long long)value);
        uint64_t reached_ns = disks_reach_limit(storage, &row, span_ns) ? span_ns : 0;
        row.figures[LIMIT_REACHED_NS] = storage->is_measured ? reached_ns : UNMEASURED;
        list_total_add(&devices->limits, &row);
    }
}

/* What a tap device sends, the guest receives. A macvtap device counts as the guest does. */
static struct list_row as_guest_sees(const struct list_row *interface, bool is_macvtap)
{
    struct list_row row = *interface;
    for (size_t i = 0; !is_macvtap && i <= INTERFACE_TX_BYTES; i++)
        row.figures[i] = interface->figures[i ^ 1];
    return row;
}

static const struct list_row *find_interface(const struct list *interfaces, const char *name)
{
    VEC_EACH(interface, interfaces)
        if (text_equal(interface->name, name))
            return interface;
    return NULL;
}

static void read_interfaces(struct vm_devices *devices, struct host_machine *machine, uint32_t pid)
{
    const struct vmm_devices *listed = devices->listed;
    struct list own = {0}, now = {0};
    if (listed->has_own_network &&
        file_read_all(&machine->text, STATISTICS_FILE_MAX, "/proc/%u/net/dev", pid) == 0)
        own = statistics_parse_interfaces((const char *)machine->text.items);
    for (const struct vmm_tap *tap = listed->taps; tap < listed->taps + listed->tap_count; tap++) {
        const struct list_row *found = listed->has_own_network ? find_interface(&own, tap->name)
                                                               : host_machine_interface(machine, tap->name);
        if (found)
            VEC_PUSH(&now, as_guest_sees(found, tap->is_macvtap));
    }
    struct list rises = list_take_rises(&devices->last_interfaces, now);
    VEC_EACH(rise, &rises)
        list_total_add(&devices->interfaces, rise);
    VEC_FREE(&rises);
    VEC_FREE(&own);
}

void vm_devices_read(struct vm_devices *devices, struct host_machine *machine, uint32_t pid, bool knows_use,
                     struct host_reading *reading)
{
    knows_use &= machine->has_disks;
    struct list storage = knows_use ? read_storage(devices, machine, pid) : (struct list){0};
    read_limits(devices, &storage, machine->span_ns);
    VEC_FREE(&storage);
    if (devices->listed)
        read_interfaces(devices, machine, pid);
    list_total_read(&devices->storage, knows_use, &reading->storage);
    list_total_read(&devices->users, knows_use, &reading->storage_users);
    list_total_read(&devices->limits, devices->listed, &reading->disk_limits);
    list_total_read(&devices->interfaces, devices->listed, &reading->interfaces);
}
