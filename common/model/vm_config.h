/* A VM's devices as its VMM was told to make them. It holds no pointers, so that it can pass between
 * processes. */
#pragma once

#include "base/macros.h"

enum {
    VM_CONFIG_DEVICES_MAX = 8, /* of each kind */
    VM_CONFIG_NAME_SIZE = 32,
};

enum disk_bus {
    DISK_BUS_NONE, /* it is not attached, or not in a way that is known */
    DISK_BUS_VIRTIO,
    DISK_BUS_IDE, /* or SATA, which QEMU's command line does not tell apart */
    DISK_BUS_SCSI,
    DISK_BUS_COUNT,
};

struct config_disk {
    char id[VM_CONFIG_NAME_SIZE];         /* QEMU's for the drive, or libvirt's target */
    char controller[VM_CONFIG_NAME_SIZE]; /* the id of a SCSI disk's, or empty for the first */
    uint8_t bus;
    uint8_t is_cdrom, is_synchronous, has_iothread;
};

struct config_controller {
    char id[VM_CONFIG_NAME_SIZE];
    uint8_t is_emulated, has_iothread;
};

enum nic_backend {
    NIC_BACKEND_OTHER,
    NIC_BACKEND_USER,
    NIC_BACKEND_TAP,
};

struct config_nic {
    char id[VM_CONFIG_NAME_SIZE];
    char model[VM_CONFIG_NAME_SIZE]; /* "virtio" for any of those; empty if it has no device */
    uint64_t mac;                    /* or 0 */
    uint32_t queues;                 /* 0 is one */
    uint8_t backend;
    uint8_t has_vhost, lacks_offloads;
};

/* All zeroes is one that is not known. The flags are bytes, so that any value from a parser is valid. */
struct vm_config {
    uint8_t is_known, has_9p;
    uint64_t memory_bytes; /* or 0 */
    struct config_disk disks[VM_CONFIG_DEVICES_MAX];
    struct config_controller controllers[VM_CONFIG_DEVICES_MAX];
    struct config_nic nics[VM_CONFIG_DEVICES_MAX];
};

/* Those that are in use have an id. */
#define CONFIG_EACH(item, array)                                                                             \
    /* NOLINTNEXTLINE(bugprone-macro-parentheses): `item` is a declarator */                                 \
    for (__typeof__(*(array)) *item = (array); item < (array) + VM_CONFIG_DEVICES_MAX && item->id[0]; item++)

/* Each gives the one with that id, which it adds if need be. Past the limit, that is one that is thrown away.
 */
struct config_disk *vm_config_disk(struct vm_config *config, const char *id);
struct config_controller *vm_config_controller(struct vm_config *config, const char *id);
struct config_nic *vm_config_nic(struct vm_config *config, const char *id);

/* Of a SCSI disk; NULL if it is not known. */
const struct config_controller *vm_config_controller_of(const struct vm_config *config,
                                                        const struct config_disk *disk);
/* Terminates and cleans its text. */
void vm_config_mend(struct vm_config *config);

/* "52:54:00:12:34:56" as a number, or 0. */
uint64_t mac_parse(const char *text);
