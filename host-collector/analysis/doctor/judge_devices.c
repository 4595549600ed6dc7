/* The checks of a VM's disks and network cards. */
#include "analysis/doctor/judges.h"

enum {
    BUSY_REQUESTS_PER_SECOND = 1000,
    MANY_VCPUS = 8,
};

/* Incus adds its devices through the monitor, so its configuration has none. */
static bool knows_devices(const struct inspection *seen)
{
    return seen->config && seen->vm->platform != VM_PLATFORM_INCUS;
}

static bool check_has_devices(const struct inspection *seen, struct check_result *result)
{
    if (check_has_config(seen, result) && !knows_devices(seen))
        check_say(result, CHECK_UNCHECKED, "Incus adds the VM's devices through QEMU's monitor");
    return knows_devices(seen);
}

static bool is_emulated(const struct vm_config *config, const struct config_disk *disk)
{
    const struct config_controller *controller = vm_config_controller_of(config, disk);
    /* `-drive if=scsi` makes an emulated controller by itself. */
    return disk->bus == DISK_BUS_IDE ||
           (disk->bus == DISK_BUS_SCSI && (!controller || controller->is_emulated));
}

void judge_emulated_disk(const struct inspection *seen, struct check_result *result)
{
    if (knows_devices(seen)) {
        CONFIG_EACH(disk, seen->config->disks)
            if (!disk->is_cdrom && is_emulated(seen->config, disk) && result->outcome == CHECK_PASSED)
                check_say(result, CHECK_WARNING, "the disk %s is on an emulated %s controller", disk->id,
                          disk->bus == DISK_BUS_IDE ? "IDE or SATA" : "SCSI");
    } else if (check_has_guest(seen, result) && seen->guest->is_virtual && seen->guest->emulated_disk[0]) {
        check_say(result, CHECK_WARNING, "the guest uses a disk on an emulated controller (%s)",
                  seen->guest->emulated_disk);
    }
}

void judge_synchronous_cache(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_devices(seen, result))
        return;
    CONFIG_EACH(disk, seen->config->disks)
        if (disk->bus != DISK_BUS_NONE && !disk->is_cdrom && disk->is_synchronous)
            check_say(result, CHECK_WARNING, "the disk %s has a synchronous cache mode", disk->id);
}

void judge_disk_in_main_loop(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_devices(seen, result))
        return;
    bool any_in_loop = false, any_in_thread = false;
    CONFIG_EACH(disk, seen->config->disks) {
        const struct config_controller *controller = vm_config_controller_of(seen->config, disk);
        if (disk->bus == DISK_BUS_NONE || disk->is_cdrom || is_emulated(seen->config, disk))
            continue;
        bool has_thread = disk->bus == DISK_BUS_SCSI ? controller->has_iothread : disk->has_iothread;
        any_in_thread |= has_thread;
        any_in_loop |= !has_thread;
    }
    if (any_in_loop && !any_in_thread && check_has_guest(seen, result) &&
        seen->guest->disk_requests_per_second >= BUSY_REQUESTS_PER_SECOND)
        check_say(result, CHECK_WARNING,
                  "its disks have had %llu requests a second since it booted, and no I/O thread",
                  (unsigned long long)seen->guest->disk_requests_per_second);
}

void judge_nine_p(const struct inspection *seen, struct check_result *result)
{
    if (seen->guest ? seen->guest->mounts_9p : check_has_config(seen, result) && seen->config->has_9p)
        check_say(result, seen->guest ? CHECK_WARNING : CHECK_NOTE, "a folder is shared with 9p");
}

static bool is_virtio(const struct config_nic *nic)
{
    return text_equal(nic->model, "virtio");
}

void judge_emulated_nic(const struct inspection *seen, struct check_result *result)
{
    static const char *const models[] = {"e1000", "igb", "rtl8139", "pcnet", "ne2k_", "i8255", "tulip"};
    if (knows_devices(seen)) {
        CONFIG_EACH(nic, seen->config->nics)
            for (size_t i = 0; i < ARRAY_COUNT(models); i++)
                if (text_after(nic->model, models[i]))
                    check_say(result, CHECK_WARNING, "its network card is an emulated %s", nic->model);
    } else if (check_has_guest(seen, result) && seen->guest->is_virtual && seen->guest->emulated_nic[0]) {
        check_say(result, CHECK_WARNING, "its network card is an emulated %s", seen->guest->emulated_nic);
    }
}

void judge_no_vhost(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_devices(seen, result))
        return;
    CONFIG_EACH(nic, seen->config->nics)
        if (is_virtio(nic) && nic->backend == NIC_BACKEND_TAP && !nic->has_vhost)
            check_say(result, CHECK_WARNING, "the network card %s does not use vhost", nic->id);
}

void judge_user_networking(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_devices(seen, result))
        return;
    bool has_other = false;
    CONFIG_EACH(nic, seen->config->nics)
        has_other |= nic->model[0] && nic->backend != NIC_BACKEND_USER;
    /* Beside another card, it is only for managing the guest. */
    CONFIG_EACH(nic, seen->config->nics)
        if (nic->model[0] && nic->backend == NIC_BACKEND_USER)
            check_say(result, has_other ? CHECK_NOTE : CHECK_WARNING, "a network card has user networking");
}

void judge_one_queue(const struct inspection *seen, struct check_result *result)
{
    if (!check_has_devices(seen, result))
        return;
    CONFIG_EACH(nic, seen->config->nics)
        if (is_virtio(nic) && nic->backend == NIC_BACKEND_TAP && nic->queues <= 1 &&
            seen->vm->vcpus >= MANY_VCPUS)
            check_say(result, CHECK_NOTE, "the network card %s has one queue for %u vCPUs", nic->id,
                      seen->vm->vcpus);
}

/* Other back ends than a tap device have no offloads to offer. */
void judge_offloads_off(const struct inspection *seen, struct check_result *result)
{
    bool has_only_taps = knows_devices(seen);
    for (size_t i = 0; knows_devices(seen) && i < VM_CONFIG_DEVICES_MAX; i++) {
        const struct config_nic *nic = &seen->config->nics[i];
        has_only_taps &= !is_virtio(nic) || nic->backend == NIC_BACKEND_TAP;
        if (is_virtio(nic) && nic->backend == NIC_BACKEND_TAP && nic->lacks_offloads)
            check_say(result, CHECK_WARNING, "the network card %s has offloads turned off", nic->id);
    }
    if (result->outcome == CHECK_PASSED && (has_only_taps || !knows_devices(seen)) &&
        check_has_guest(seen, result) && seen->guest->nic_without_offloads[0])
        check_say(result, has_only_taps ? CHECK_WARNING : CHECK_NOTE,
                  "the guest's %s has segmentation offload turned off", seen->guest->nic_without_offloads);
}
