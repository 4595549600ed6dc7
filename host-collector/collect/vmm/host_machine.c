#include "collect/vmm/host_machine.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "resources/statistics.h"

void host_machine_deinit(struct host_machine *machine)
{
    VEC_FREE(&machine->text);
    VEC_FREE(&machine->last_disks);
    VEC_FREE(&machine->disks);
    map_deinit(&machine->disks_by_number);
    VEC_FREE(&machine->interfaces);
    map_deinit(&machine->interfaces_by_name);
}

/* It is NULL if the file cannot be read, and is valid until the next call. */
static const char *read_text(struct host_machine *machine, const char *path)
{
    if (file_read_all(&machine->text, STATISTICS_FILE_MAX, "%s", path) < 0)
        return NULL;
    return machine->text.items ? (const char *)machine->text.items : "";
}

/* A volume that is suspended, or whose target holds requests back, does not count them as in flight. */
static bool holds_requests(const struct host_disk *disk)
{
    return text_after(disk->rise.name, "dm-") && !disk_limit_usage(LIMIT_IOPS, &disk->rise) &&
           (disk->requests || disk->rise.figures[DISK_STUCK_NS]);
}

static void read_disks(struct host_machine *machine)
{
    const char *text = read_text(machine, "/proc/diskstats");
    struct list rises = statistics_take_disk_rises(
        &machine->last_disks, statistics_parse_disks(text ? text : ""), machine->span_ns);
    machine->has_disks = text != NULL;
    VEC_EACH(rise, &rises) {
        const struct host_disk *before = map_get(&machine->disks_by_number, rise->id);
        if (before && holds_requests(before) && !disk_limit_usage(LIMIT_IOPS, rise))
            rise->figures[DISK_STUCK_NS] = rise->figures[DISK_BUSY_NS] = machine->span_ns;
    }
    machine->disks.count = 0;
    VEC_EACH(rise, &rises)
        VEC_ADD(&machine->disks)->rise = *rise;
    VEC_FREE(&rises);
    map_deinit(&machine->disks_by_number);
    VEC_EACH(disk, &machine->disks)
        map_put(&machine->disks_by_number, disk->rise.id, disk);
}

static void read_paging(struct host_machine *machine)
{
    const char *text = read_text(machine, "/proc/vmstat");
    uint64_t major_faults = statistics_find(text ? text : "", "pgmajfault");
    uint64_t oom_kills = statistics_find(text ? text : "", "oom_kill");
    machine->is_paging = major_faults == UNMEASURED || major_faults != machine->major_faults;
    machine->major_faults = major_faults;
    if (!machine->read_ns || machine->first_oom_kills == UNMEASURED)
        machine->first_oom_kills = oom_kills;
    machine->oom_kills = quantity_rise(machine->first_oom_kills, oom_kills);
}

void host_machine_read(struct host_machine *machine)
{
    uint64_t now_ns = clock_monotonic_ns();
    machine->span_ns = machine->read_ns ? now_ns - machine->read_ns : 0;
    read_disks(machine);
    read_paging(machine);
    machine->has_read_interfaces = false;
    machine->read_ns = now_ns;
}

static double load_of(const struct list_row *user)
{
    return disk_load(user->figures[USER_REQUESTS], user->amount);
}

const struct host_disk *host_machine_add_use(struct host_machine *machine, const struct storage_use *use)
{
    struct host_disk *disk = map_get(&machine->disks_by_number, use->device);
    if (!disk)
        return NULL;
    struct list_row user = {
        use->user.kind, use->user.id,
        .figures = {disk_limit_usage(LIMIT_BPS, &use->user), [USER_REQUESTS] =
                                                                 disk_limit_usage(LIMIT_IOPS, &use->user)}};
    TEXT_COPY(user.name, use->user.name);
    disk->requests += user.figures[USER_REQUESTS];
    disk->bytes += user.amount;
    /* Processes of one name, such as the jobs of a backup, are one user. */
    for (size_t i = 0; i < DEVICE_USERS_KEPT && user.kind == ROW_PROCESS; i++) {
        struct list_row *known = &disk->users[i];
        if (known->kind != ROW_PROCESS || !text_equal(known->name, user.name))
            continue;
        user.id = MIN(user.id, known->id);
        user.amount += known->amount;
        user.figures[USER_REQUESTS] += known->figures[USER_REQUESTS];
        memmove(known, known + 1, (DEVICE_USERS_KEPT - 1 - i) * sizeof *known);
        disk->users[DEVICE_USERS_KEPT - 1] = (struct list_row){0};
        break;
    }
    for (size_t i = 0; i < DEVICE_USERS_KEPT; i++) {
        if (load_of(&user) > load_of(&disk->users[i])) {
            struct list_row lesser = disk->users[i];
            disk->users[i] = user;
            user = lesser;
        }
    }
    return disk;
}

const struct host_disk *host_machine_disk(const struct host_machine *machine, uint32_t number)
{
    return map_get(&machine->disks_by_number, number);
}

static uint64_t key_of(const char *name)
{
    return map_hash(MAP_HASH_START, name, strlen(name));
}

const struct list_row *host_machine_interface(struct host_machine *machine, const char *name)
{
    if (!machine->has_read_interfaces) {
        const char *text = read_text(machine, "/proc/net/dev");
        VEC_FREE(&machine->interfaces);
        machine->interfaces = statistics_parse_interfaces(text ? text : "");
        map_deinit(&machine->interfaces_by_name);
        VEC_EACH(interface, &machine->interfaces)
            map_put(&machine->interfaces_by_name, key_of(interface->name), interface);
        machine->has_read_interfaces = true;
    }
    return map_get(&machine->interfaces_by_name, key_of(name));
}
