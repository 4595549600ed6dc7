#include "libvirt/domain_devices.h"

#include <stdlib.h>
#include <string.h>

#include "base/parse.h"
#include "base/text.h"

#define IS_AMONG(names, name) (text_find(names, ARRAY_COUNT(names), name) >= 0)

const char *xml_attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2) {
        if (text_equal(attributes[0], name))
            return attributes[1];
    }
    return "";
}

static bool has(const char **attributes, const char *name, const char *value)
{
    return text_equal(xml_attribute(attributes, name), value);
}

static void take_disk(struct config_disk *disk, const char *part, const char **attributes)
{
    if (!part[0]) {
        *disk = (struct config_disk){.is_cdrom = has(attributes, "device", "cdrom")};
    } else if (text_equal(part, "/driver")) {
        disk->is_synchronous =
            has(attributes, "cache", "writethrough") || has(attributes, "cache", "directsync");
        disk->has_iothread = xml_attribute(attributes, "iothread")[0] != '\0';
    } else if (text_equal(part, "/driver/iothreads")) {
        disk->has_iothread = true;
    } else if (text_equal(part, "/target")) {
        TEXT_COPY(disk->id, xml_attribute(attributes, "dev"));
        disk->bus = has(attributes, "bus", "virtio")                                  ? DISK_BUS_VIRTIO
                    : has(attributes, "bus", "ide") || has(attributes, "bus", "sata") ? DISK_BUS_IDE
                    : has(attributes, "bus", "scsi")                                  ? DISK_BUS_SCSI
                                                                                      : DISK_BUS_NONE;
    } else if (text_equal(part, "/address")) {
        TEXT_COPY(disk->controller, xml_attribute(attributes, "controller"));
    }
}

static void take_controller(struct device_reader *reader, const char *part, const char **attributes,
                            struct vm_config *config)
{
    static const char *const emulated[] = {"lsilogic", "lsisas1068", "lsisas1078",
                                           "buslogic", "am53c974",   "dc390"};
    if (!part[0]) {
        reader->controller = has(attributes, "type", "scsi")
                                 ? vm_config_controller(config, xml_attribute(attributes, "index"))
                                 : NULL;
        if (reader->controller)
            reader->controller->is_emulated = IS_AMONG(emulated, xml_attribute(attributes, "model"));
    } else if (reader->controller && text_after(part, "/driver")) {
        reader->controller->has_iothread |=
            xml_attribute(attributes, "iothread")[0] || strstr(part, "iothreads");
    }
}

/* libvirt uses vhost unless it is told not to. */
static void take_interface(struct config_nic *nic, const char *part, const char **attributes)
{
    static const char *const with_tap[] = {"network", "bridge", "ethernet", "direct"};
    if (!part[0]) {
        const char *type = xml_attribute(attributes, "type");
        *nic = (struct config_nic){.has_vhost = true,
                                   .backend = text_equal(type, "user")   ? NIC_BACKEND_USER
                                              : IS_AMONG(with_tap, type) ? NIC_BACKEND_TAP
                                                                         : NIC_BACKEND_OTHER};
    } else if (text_equal(part, "/mac")) {
        nic->mac = mac_parse(xml_attribute(attributes, "address"));
        TEXT_COPY(nic->id, xml_attribute(attributes, "address"));
    } else if (text_equal(part, "/model")) {
        const char *model = xml_attribute(attributes, "type");
        TEXT_COPY(nic->model, text_after(model, "virtio") ? "virtio" : model);
    } else if (text_equal(part, "/backend") && has(attributes, "type", "passt")) {
        nic->backend = NIC_BACKEND_OTHER;
    } else if (text_equal(part, "/driver")) {
        nic->has_vhost = !has(attributes, "name", "qemu");
        nic->queues = (uint32_t)strtoul(xml_attribute(attributes, "queues"), NULL, 10);
    } else if (text_equal(part, "/driver/host") || text_equal(part, "/driver/guest")) {
        nic->lacks_offloads |= has(attributes, "csum", "off") || has(attributes, "tso4", "off");
    }
}

void device_reader_start(struct device_reader *reader, const char *path, const char **attributes,
                         struct vm_config *config)
{
    const char *part;
    config->is_known |= text_equal(path, "/devices");
    if ((part = text_after(path, "/devices/disk")))
        take_disk(&reader->disk, part, attributes);
    else if ((part = text_after(path, "/devices/controller")))
        take_controller(reader, part, attributes, config);
    else if ((part = text_after(path, "/devices/interface")))
        take_interface(&reader->nic, part, attributes);
    else if (text_equal(path, "/devices/filesystem"))
        reader->is_9p = true;
    else if (text_equal(path, "/devices/filesystem/driver"))
        reader->is_9p = !has(attributes, "type", "virtiofs");
}

void device_reader_end(const struct device_reader *reader, const char *path, const char *text,
                       struct vm_config *config)
{
    uint64_t kib;
    if (text_equal(path, "/devices/disk") && reader->disk.id[0])
        *vm_config_disk(config, reader->disk.id) = reader->disk;
    else if (text_equal(path, "/devices/interface") && reader->nic.id[0])
        *vm_config_nic(config, reader->nic.id) = reader->nic;
    else if (text_equal(path, "/devices/filesystem"))
        config->has_9p |= reader->is_9p;
    /* libvirt writes it in this unit, whichever it was given. */
    else if (text_equal(path, "/memory") && parse_u64(text, &kib) && kib < UINT64_MAX / 1024)
        config->memory_bytes = kib * 1024;
}
