#include "parser/qemu_devices.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "parser/qemu_options.h"

#define IS_AMONG(names, name) (text_find(names, ARRAY_COUNT(names), name) >= 0)

/* One option's argument, and room for the last value that was read from it. */
struct argument {
    const char *text, *implied;
    char value[64];
};

/* Empty if it is not given. */
static const char *get(struct argument *argument, const char *key)
{
    if (!qemu_option_get_json(argument->text, argument->implied, key, argument->value,
                              sizeof argument->value))
        argument->value[0] = '\0';
    return argument->value;
}

static bool is_on(struct argument *argument, const char *key)
{
    static const char *const words[] = {"on", "yes", "true", "y"};
    return IS_AMONG(words, get(argument, key));
}

static bool is_off(struct argument *argument, const char *key)
{
    static const char *const words[] = {"off", "no", "false", "n"};
    return IS_AMONG(words, get(argument, key));
}

static struct config_disk *add_unnamed_disk(struct vm_config *config)
{
    char id[VM_CONFIG_NAME_SIZE];
    size_t count = 0;
    CONFIG_EACH(disk, config->disks)
        count++;
    TEXT_FORMAT(id, "number %zu", count + 1);
    return vm_config_disk(config, id);
}

static struct config_nic *add_unnamed_nic(struct vm_config *config)
{
    char id[VM_CONFIG_NAME_SIZE];
    size_t count = 0;
    CONFIG_EACH(nic, config->nics)
        count++;
    TEXT_FORMAT(id, "number %zu", count + 1);
    return vm_config_nic(config, id);
}

static void take_drive(struct argument *argument, bool is_pc, struct vm_config *config)
{
    static const char *const buses[DISK_BUS_COUNT] = {"none", "virtio", "ide", "scsi"};
    static const char *const synchronous[] = {"writethrough", "directsync"};
    int bus = get(argument, "if")[0] ? text_find(buses, DISK_BUS_COUNT, argument->value)
              : is_pc                ? DISK_BUS_IDE
                                     : DISK_BUS_NONE;
    if (bus < 0)
        return;
    struct config_disk *disk =
        get(argument, "id")[0] ? vm_config_disk(config, argument->value) : add_unnamed_disk(config);
    disk->bus = disk->bus ? disk->bus : (uint8_t)bus;
    disk->is_cdrom |= text_equal(get(argument, "media"), "cdrom");
    disk->is_synchronous |=
        IS_AMONG(synchronous, get(argument, "cache")) || is_off(argument, "cache.writeback");
}

static void take_disk_device(struct argument *argument, const char *driver, enum disk_bus bus,
                             struct vm_config *config)
{
    if (!get(argument, "drive")[0])
        return;
    struct config_disk *disk = vm_config_disk(config, argument->value);
    disk->bus = bus;
    disk->is_cdrom |= text_ends_with(driver, "-cd");
    disk->is_synchronous |= is_off(argument, "write-cache");
    disk->has_iothread = get(argument, "iothread")[0] || strstr(argument->text, "iothread-vq-mapping");
    const char *on = bus == DISK_BUS_SCSI ? get(argument, "bus") : "";
    TEXT_FORMAT(disk->controller, "%.*s", (int)strcspn(on, "."), on);
}

static void take_model(struct argument *argument, const char *model, struct config_nic *nic)
{
    static const char *const offloads[] = {"csum", "host_tso4", "guest_csum", "guest_tso4"};
    TEXT_COPY(nic->model, text_after(model, "virtio") ? "virtio" : model);
    nic->mac = mac_parse(get(argument, "mac"));
    nic->mac = nic->mac ? nic->mac : mac_parse(get(argument, "macaddr"));
    for (size_t i = 0; i < ARRAY_COUNT(offloads); i++)
        nic->lacks_offloads |= is_off(argument, offloads[i]);
}

static void take_device(struct argument *argument, struct vm_config *config)
{
    static const char *const emulated_scsi[] = {"lsi",          "lsi53c895a", "lsi53c810", "megasas",
                                                "megasas-gen2", "mptsas1068", "am53c974",  "dc390"};
    char driver[sizeof argument->value];
    TEXT_COPY(driver, get(argument, "driver"));
    bool is_emulated_scsi = IS_AMONG(emulated_scsi, driver);
    if (text_after(driver, "virtio-blk")) {
        take_disk_device(argument, driver, DISK_BUS_VIRTIO, config);
    } else if (text_after(driver, "ide-")) {
        take_disk_device(argument, driver, DISK_BUS_IDE, config);
    } else if (text_after(driver, "scsi-")) {
        take_disk_device(argument, driver, DISK_BUS_SCSI, config);
    } else if (is_emulated_scsi || text_after(driver, "virtio-scsi") || text_equal(driver, "pvscsi")) {
        struct config_controller *controller = vm_config_controller(config, get(argument, "id"));
        controller->is_emulated = is_emulated_scsi;
        controller->has_iothread =
            get(argument, "iothread")[0] || strstr(argument->text, "iothread-vq-mapping");
    } else if (text_after(driver, "virtio-9p")) {
        /* Incus and LXD give every VM these, for its agent's installation. */
        config->has_9p |=
            !text_equal(get(argument, "mount_tag"), "config") && !text_equal(argument->value, "agent");
    } else if (get(argument, "netdev")[0]) {
        take_model(argument, driver, vm_config_nic(config, argument->value));
    }
}

static void take_backend(struct argument *argument, struct config_nic *nic)
{
    const char *type = get(argument, "type");
    nic->backend = text_equal(type, "user")                                ? NIC_BACKEND_USER
                   : text_equal(type, "tap") || text_equal(type, "bridge") ? NIC_BACKEND_TAP
                                                                           : NIC_BACKEND_OTHER;
    nic->has_vhost = is_on(argument, "vhost") || get(argument, "vhostfd")[0] || get(argument, "vhostfds")[0];
    nic->queues = (uint32_t)strtoul(get(argument, "queues"), NULL, 10);
    if (strchr(get(argument, "fds"), ':'))
        nic->queues = 2;
}

/* -net joins all of its cards and back ends on one hub, and -nic makes one of each. */
static void take_shorthand(struct argument *argument, bool is_hub, bool is_pc, struct vm_config *config)
{
    if (text_equal(get(argument, "type"), "none"))
        return;
    bool is_card = text_equal(argument->value, "nic");
    struct config_nic *nic = get(argument, "netdev")[0] ? vm_config_nic(config, argument->value)
                             : is_hub                   ? vm_config_nic(config, "hub")
                                                        : add_unnamed_nic(config);
    if (!is_card)
        take_backend(argument, nic);
    char model[sizeof argument->value];
    TEXT_COPY(model, get(argument, "model")[0] ? argument->value : is_pc ? "e1000" : "virtio");
    if (is_card || !is_hub)
        take_model(argument, model, nic);
}

static void take_memory(struct argument *argument, struct vm_config *config)
{
    static const char units[] = "bkmgt";
    char *end;
    double size = strtod(get(argument, "size"), &end);
    const char *unit = strchr(units, *end ? *end | ' ' : 'm');
    size *= unit ? (double)(UINT64_C(1) << 10 * (unit - units)) : 0;
    config->memory_bytes = size > 0 && size < 1e18 ? (uint64_t)size : 0;
}

void qemu_devices_take(const char *name, const char *argument, bool is_pc, struct vm_config *config)
{
    static const char *const images[] = {"hda", "hdb", "hdc", "hdd"};
    config->is_known = true;
    if (text_equal(name, "drive"))
        take_drive(&(struct argument){.text = argument}, is_pc, config);
    else if (IS_AMONG(images, name) && is_pc)
        vm_config_disk(config, name)->bus = DISK_BUS_IDE;
    else if (text_equal(name, "device"))
        take_device(&(struct argument){argument, .implied = "driver"}, config);
    else if (text_equal(name, "nic") || text_equal(name, "net"))
        take_shorthand(&(struct argument){argument, .implied = "type"}, text_equal(name, "net"), is_pc,
                       config);
    else if (text_equal(name, "m"))
        take_memory(&(struct argument){argument, .implied = "size"}, config);
    else if (text_equal(name, "virtfs"))
        config->has_9p = true;
    struct argument backend = {argument, .implied = "type"};
    if (text_equal(name, "netdev"))
        take_backend(&backend, vm_config_nic(config, get(&backend, "id")));
}

void qemu_devices_add_default_nic(const char *machine, struct vm_config *config)
{
    struct config_nic *nic = vm_config_nic(config, "default");
    nic->backend = NIC_BACKEND_USER;
    TEXT_COPY(nic->model, strstr(machine, "q35") ? "e1000e" : "e1000");
}
