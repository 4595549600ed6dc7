#include "privileged/discover/qemu_arguments.h"

#include <ctype.h>

#include "base/text.h"
#include "privileged/discover/qemu_options.h"

/* clang-format off */
static const char *const options_without_argument[] = {
    "S", "alt-grab", "ctrl-grab", "curses", "daemonize", "enable-fips", "enable-hax", "enable-kvm",
    "enable-sync-profile", "full-screen", "jitdump", "mem-prealloc", "no-acpi", "no-fd-bootchk", "no-frame",
    "no-hpet", "no-kvm", "no-quit", "no-reboot", "no-shutdown", "no-user-config", "nodefaults", "nodefconfig",
    "nographic", "old-param", "one-insn-per-tb", "only-migratable", "perfmap", "portrait", "preconfig", "s",
    "sdl", "semihosting", "show-cursor", "singlestep", "snapshot", "usb", "win2k-hack", "xen-attach",
    "xen-domid-restrict",
};

/* Those whose argument is a name, a path or free text, and so may itself begin with a dash. */
static const char *const options_with_any_argument[] = {
    "D", "L", "append", "bios", "cdrom", "chroot", "drive", "dtb", "dump-vmstate", "fda", "fdb", "fw_cfg", "hda",
    "hdb", "hdc", "hdd", "initrd", "kernel", "loadvm", "mem-path", "mtdblock", "name", "option-rom", "pflash",
    "pidfile", "plugin", "prom-env", "readconfig", "runas", "sd", "shim", "trace",
};
/* clang-format on */

struct qemu_option {
    const char *name;     /* without its dashes */
    const char *argument; /* empty if it has none */
};

#define IS_AMONG(names, name) (text_find(names, ARRAY_COUNT(names), name) >= 0)

/* Gives the option at or after `*index`. One that is not listed has an argument unless an option follows. */
static bool next_option(const char *const *words, size_t count, size_t *index, struct qemu_option *option)
{
    while (*index < count && words[*index][0] != '-')
        ++*index; /* a disk image */
    if (*index >= count)
        return false;
    const char *word = words[(*index)++];
    *option = (struct qemu_option){word + (word[1] == '-' ? 2 : 1), ""};
    if (*index < count && !IS_AMONG(options_without_argument, option->name) &&
        (words[*index][0] != '-' || IS_AMONG(options_with_any_argument, option->name)))
        option->argument = words[(*index)++];
    return true;
}

bool qemu_arguments_recognise(const char *const *words, size_t count)
{
    static const char *const telling[] = {"accel", "enable-kvm", "machine", "M", "nodefaults", "smp", "qmp"};
    struct qemu_option option;
    for (size_t index = 1; next_option(words, count, &index, &option);) {
        if (IS_AMONG(telling, option.name))
            return true;
    }
    return false;
}

static void take_device(const char *argument, struct vmm_arguments *arguments)
{
    char value[64];
    if (arguments->vsock == VM_VSOCK_VHOST ||
        !qemu_option_get_json(argument, "driver", "driver", value, sizeof value))
        return;
    if (text_after(value, "vhost-user-vsock"))
        arguments->vsock = VM_VSOCK_HIDDEN;
    if (!text_after(value, "vhost-vsock-"))
        return;
    if (qemu_option_get_json(argument, "driver", "guest-cid", value, sizeof value) &&
        isdigit((unsigned char)value[0])) {
        char *end;
        uint64_t cid = strtoull(value, &end, 0); /* QEMU, too, reads 010 as eight */
        if (!*end)
            vmm_arguments_set_cid(arguments, cid);
    }
    arguments->vsock = arguments->cid ? VM_VSOCK_VHOST : VM_VSOCK_HIDDEN;
}

static void take_cpu(const char *argument, struct vmm_arguments *arguments)
{
    if (strlen(argument) < sizeof arguments->cpu_option) {
        TEXT_COPY(arguments->cpu_option, argument);
        return;
    }
    arguments->cpu_option[0] = '\0';
    for (const char *item = argument; *item;) {
        size_t length = strcspn(item, ",");
        if (item == argument || memmem(item, length, "pmu", 3))
            TEXT_APPEND(arguments->cpu_option, "%s%.*s", item == argument ? "" : ",", (int)MIN(length, 128),
                        item);
        item += length + (item[length] == ',');
    }
}

static void take_accelerator(const char *argument, const char *implied, struct vmm_arguments *arguments)
{
    char value[64];
    if (qemu_option_get(argument, implied, "accel", value, sizeof value) && text_after(value, "kvm"))
        arguments->asks_for_kvm = true;
}

/* Proxmox gives the UUID only here. */
static void take_smbios(const char *argument, struct vmm_arguments *arguments)
{
    char value[64];
    if (qemu_option_get(argument, NULL, "uuid", value, sizeof value))
        vmm_arguments_set_uuid(arguments, value);
}

void qemu_arguments_parse(const char *const *words, size_t count, struct vmm_arguments *arguments)
{
    arguments->asks_for_kvm =
        text_equal(arguments->program, "kvm") || text_equal(arguments->program, "qemu-kvm");
    struct qemu_option option;
    for (size_t index = 1; next_option(words, count, &index, &option);) {
        if (text_equal(option.name, "name"))
            qemu_option_get(option.argument, "guest", "guest", arguments->name, sizeof arguments->name);
        else if (text_equal(option.name, "uuid"))
            vmm_arguments_set_uuid(arguments, option.argument);
        else if (text_equal(option.name, "smbios"))
            take_smbios(option.argument, arguments);
        else if (text_equal(option.name, "id"))
            TEXT_COPY(arguments->own_id, option.argument);
        else if (text_equal(option.name, "device"))
            take_device(option.argument, arguments);
        else if (text_equal(option.name, "cpu"))
            take_cpu(option.argument, arguments);
        else if (text_equal(option.name, "enable-kvm"))
            arguments->asks_for_kvm = true;
        else if (text_equal(option.name, "accel"))
            take_accelerator(option.argument, "accel", arguments);
        else if (text_equal(option.name, "machine") || text_equal(option.name, "M"))
            take_accelerator(option.argument, "type", arguments);
    }
}
