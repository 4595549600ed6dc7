#include "parser/qemu_arguments.h"

#include <ctype.h>

#include "base/parse.h"
#include "base/text.h"
#include "parser/qemu_devices.h"
#include "parser/qemu_options.h"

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

enum {
    MONITORS_MAX = 4, /* each takes a pass over the command line */
    KATA_ID_LENGTH = 64,
};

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

void qemu_arguments_add_device(const char *driver, const char *cid, struct vmm_arguments *arguments)
{
    bool is_vhost = text_after(driver, "vhost-vsock-");
    if (arguments->vsock == VM_VSOCK_VHOST || (!is_vhost && !text_after(driver, "vhost-user-vsock")))
        return;
    char *end;
    uint64_t number = strtoull(cid, &end, 0); /* QEMU, too, reads 010 as eight */
    if (!is_vhost || !isdigit((unsigned char)cid[0]) || *end ||
        !vmm_arguments_set_vhost_cid(arguments, number))
        arguments->vsock = VM_VSOCK_HIDDEN;
}

static void take_device(const char *argument, struct vmm_arguments *arguments)
{
    char driver[64], cid[64] = "";
    if (!qemu_option_get_json(argument, "driver", "driver", driver, sizeof driver))
        return;
    qemu_option_get_json(argument, "driver", "guest-cid", cid, sizeof cid);
    qemu_arguments_add_device(driver, cid, arguments);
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

/* Of -drive, or of a throttle-group object. */
static void take_disk_limits(const char *argument, struct vmm_arguments *arguments)
{
    static const char *const prefixes[] = {"throttling.", "x-", "limits."};
    for (enum disk_limit kind = 0; kind < LIMIT_KINDS; kind++) {
        for (size_t i = 0; i <= ARRAY_COUNT(prefixes); i++) {
            char key[64], text[32];
            uint64_t value;
            if (i < ARRAY_COUNT(prefixes))
                TEXT_FORMAT(key, "%s%s", prefixes[i], disk_limit_names[kind].qemu);
            else
                TEXT_COPY(key, disk_limit_names[kind].qemu_short);
            if (strstr(argument, key) && qemu_option_get(argument, NULL, key, text, sizeof text) &&
                parse_u64(text, &value))
                disk_limits_add(&arguments->disk_limits, kind, value);
        }
    }
}

/* Proxmox gives the UUID only here. */
static void take_smbios(const char *argument, struct vmm_arguments *arguments)
{
    char value[64];
    if (qemu_option_get(argument, NULL, "uuid", value, sizeof value))
        vmm_arguments_set_uuid(arguments, value);
}

static bool has_value(const char *argument, const char *implied, const char *key, const char *wanted)
{
    char value[64];
    return qemu_option_get(argument, implied, key, value, sizeof value) && text_equal(value, wanted);
}

/* Takes the first socket on which QEMU listens for QMP. `argument` is that of -qmp, or of a monitor's
 * -chardev. */
static void take_qmp_socket(const char *argument, const char *implied, struct vmm_arguments *arguments)
{
    char path[VMM_PATH_SIZE + 1];
    if (!arguments->control_path[0] && has_value(argument, implied, "server", "on") &&
        qemu_option_get(argument, implied, "path", path, sizeof path))
        vmm_arguments_set_path(arguments->control_path, path);
}

/* The id of the character device, if the option is a QMP monitor: -mon, or from QEMU 11.1 on an object. */
static bool find_monitor(const struct qemu_option *option, char *id, size_t size)
{
    const char *argument = option->argument;
    if (text_equal(option->name, "mon"))
        return has_value(argument, "chardev", "mode", "control") &&
               qemu_option_get(argument, "chardev", "chardev", id, size);
    return text_equal(option->name, "object") &&
           qemu_option_get_json(argument, "qom-type", "qom-type", id, size) &&
           text_equal(id, "monitor-qmp") && qemu_option_get_json(argument, "qom-type", "chardev", id, size);
}

static void take_monitor(const char *id, const char *const *words, size_t count,
                         struct vmm_arguments *arguments)
{
    if (text_equal(id, "charmonitor")) {
        arguments->manager = VM_MANAGER_OTHER_LIBVIRT; /* which keeps its monitor to itself */
        return;
    }
    struct qemu_option option;
    for (size_t index = 1; next_option(words, count, &index, &option);) {
        if (text_equal(option.name, "chardev") && has_value(option.argument, "backend", "id", id))
            take_qmp_socket(option.argument, "backend", arguments);
    }
}

static void take_config(const char *path, struct vmm_files *files)
{
    size_t next = 0;
    while (next < VMM_CONFIGS_MAX && files->configs[next][0])
        next++;
    if (next < VMM_CONFIGS_MAX)
        vmm_arguments_set_path(files->configs[next], path);
}

/* Multipass keeps a VM's disk in ".../multipassd/.../instances/NAME/". */
static void name_multipass_instance(const char *drive, struct vmm_arguments *arguments)
{
    static const char folder[] = "/instances/";
    char path[VMM_PATH_SIZE] = "";
    qemu_option_get(drive, NULL, "file", path, sizeof path);
    const char *data = strstr(path, "/multipassd/");
    const char *name = data ? strstr(data, folder) : NULL;
    const char *end = name ? strchr(name += strlen(folder), '/') : NULL;
    if (!end)
        return;
    arguments->manager = VM_MANAGER_MULTIPASS;
    vmm_arguments_set_platform_name(arguments, name, (size_t)(end - name));
}

/* Incus and LXD keep qemu.conf in a folder called NAME, or PROJECT_NAME outside the default project. */
static void name_incus_instance(const char *config, struct vmm_arguments *arguments)
{
    char folder[VM_NAME_SIZE];
    if (!vmm_path_folder(config, "qemu.conf", folder))
        return;
    const char *separator = strrchr(folder, '_');
    if (!text_equal(separator ? separator + 1 : folder, arguments->name))
        return;
    arguments->manager = VM_MANAGER_INCUS;
    if (separator)
        TEXT_FORMAT(arguments->alias, "%.*s/%s", (int)(separator - folder), folder, arguments->name);
    else
        TEXT_FORMAT(arguments->alias, "default/%s", arguments->name);
}

/* KubeVirt calls a domain NAMESPACE_NAME, and neither part can hold an underscore. */
static void name_kubevirt_instance(struct vmm_arguments *arguments)
{
    const char *separator = strchr(arguments->name, '_');
    if (separator)
        TEXT_FORMAT(arguments->alias, "%.*s/%s", (int)(separator - arguments->name), arguments->name,
                    separator + 1);
}

/* After -name, which comes first wherever it stands. */
static void take_platform_names(const char *const *words, size_t count, struct vmm_arguments *arguments)
{
    struct qemu_option option;
    for (size_t index = 1; next_option(words, count, &index, &option);) {
        if (text_equal(option.name, "drive"))
            name_multipass_instance(option.argument, arguments);
        else if (text_equal(option.name, "readconfig"))
            name_incus_instance(option.argument, arguments);
        else if (text_equal(option.name, "avd"))
            vmm_arguments_set_platform_name(arguments, option.argument, strlen(option.argument));
        if (strstr(option.argument, "/run/kubevirt"))
            name_kubevirt_instance(arguments);
    }
    /* The Android emulator also takes its virtual device as "@NAME". */
    for (size_t i = 1; i < count; i++) {
        if (words[i][0] == '@')
            vmm_arguments_set_platform_name(arguments, words[i] + 1, strlen(words[i] + 1));
    }
    const char *sandbox = text_after(arguments->name, "sandbox-");
    if (arguments->own_id[0]) {
        arguments->manager = VM_MANAGER_PROXMOX;
        TEXT_COPY(arguments->alias, arguments->own_id);
    } else if (sandbox && arguments->manager == VM_MANAGER_NONE && strlen(sandbox) >= KATA_ID_LENGTH) {
        arguments->manager = VM_MANAGER_KATA;
        TEXT_COPY(arguments->alias, sandbox);
    }
}

static void take_devices(const char *const *words, size_t count, struct vmm_arguments *arguments)
{
    static const char *const without_default_nic[] = {"nodefaults", "net", "nic", "netdev", "readconfig"};
    char machine[64] = "";
    bool has_default_nic = true;
    struct qemu_option option;
    for (size_t index = 1; next_option(words, count, &index, &option);) {
        if (text_equal(option.name, "machine") || text_equal(option.name, "M"))
            qemu_option_get(option.argument, "type", "type", machine, sizeof machine);
        has_default_nic &= !IS_AMONG(without_default_nic, option.name);
    }
    /* Only x86 has a machine that need not be named. */
    arguments->is_pc = !machine[0] || text_after(machine, "pc") || text_equal(machine, "q35");
    for (size_t index = 1, end = 1; index < count; end = index) {
        if (words[end][0] != '-' && words[end][0] != '@')
            qemu_devices_take("hda", words[end], arguments->is_pc, &arguments->config);
        if (next_option(words, count, &index, &option))
            qemu_devices_take(option.name, option.argument, arguments->is_pc, &arguments->config);
    }
    if (has_default_nic && arguments->is_pc)
        qemu_devices_add_default_nic(machine, &arguments->config);
}

void qemu_arguments_parse(const char *const *words, size_t count, struct vmm_arguments *arguments,
                          struct vmm_files *files)
{
    arguments->asks_for_kvm =
        text_equal(arguments->program, "kvm") || text_equal(arguments->program, "qemu-kvm");
    size_t monitors = 0;
    char chardev[64];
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
        else if (text_equal(option.name, "drive") ||
                 (text_equal(option.name, "object") && text_after(option.argument, "throttle-group,")))
            take_disk_limits(option.argument, arguments);
        else if (text_equal(option.name, "cpu"))
            take_cpu(option.argument, arguments);
        else if (text_equal(option.name, "enable-kvm"))
            arguments->asks_for_kvm = true;
        else if (text_equal(option.name, "accel"))
            take_accelerator(option.argument, "accel", arguments);
        else if (text_equal(option.name, "machine") || text_equal(option.name, "M"))
            take_accelerator(option.argument, "type", arguments);
        else if (text_equal(option.name, "readconfig"))
            take_config(option.argument, files);
        else if (text_equal(option.name, "pidfile"))
            vmm_arguments_set_path(files->pid_file, option.argument);
        else if (text_equal(option.name, "qmp") && text_after(option.argument, "unix:"))
            take_qmp_socket(text_after(option.argument, "unix:"), "path", arguments);
        else if (find_monitor(&option, chardev, sizeof chardev) && monitors++ < MONITORS_MAX)
            take_monitor(chardev, words, count, arguments);
    }
    take_platform_names(words, count, arguments);
    take_devices(words, count, arguments);
}
