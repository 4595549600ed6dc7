#include "attach/guest_install.h"

#include "attach/interrupt.h"
#include "base/scope.h"
#include "base/text.h"

/* The packaged unit, so that an attached agent is confined in the same way. */
extern const char attach_agent_unit[];

enum {
    SYSTEMD_LEAST = 242, /* for the settings of that unit */
};

const struct install_kind install_transient = {"transient", "/run/vmperf-attach", "vmperf-attach.service"};
const struct install_kind install_persistent = {"persistent", "/var/lib/vmperf-attach",
                                                "vmperf-attach-persistent.service"};

int guest_install_check(struct libvirt *libvirt, const struct guest_state *guest,
                        const struct agent_binary *binary, struct error *error)
{
    bool is_x86 = text_equal(guest->machine, "x86_64");
    if (!text_equal(guest->system, "Linux") || (!is_x86 && !text_equal(guest->machine, "aarch64"))) {
        libvirt_set_fix(libvirt,
                        "there is no agent for it. The VM's steal and exits need none: vmperf stat --vm %s",
                        libvirt->vm_word);
        return error_set(error,
                         "the guest runs %s on %s, and vmperf-agent is only for Linux on x86_64 and aarch64",
                         guest->system, guest->machine);
    }
    if (!text_equal(guest->machine, binary->machine)) {
        libvirt_set_fix(
            libvirt,
            "unpack vmperf-VERSION-linux-%s.tar.gz, and name its bin/vmperf-agent with --agent-binary.",
            is_x86 ? "amd64" : "arm64");
        return error_set(error, "the guest's architecture is %s, and %s is for %s", guest->machine,
                         binary->path, binary->machine);
    }
    char *rest;
    unsigned long major = strtoul(guest->release, &rest, 10), minor = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    if (major && (major < 5 || (major == 5 && minor < 10))) {
        libvirt_set_fix(libvirt,
                        "upgrade its kernel. The VM's steal and exits need no agent: vmperf stat --vm %s",
                        libvirt->vm_word);
        return error_set(error, "the guest runs Linux %s, and vmperf-agent needs 5.10 or later",
                         guest->release);
    }
    unsigned long systemd = strtoul(guest->systemd_version, NULL, 10);
    if (systemd && systemd < SYSTEMD_LEAST) {
        libvirt_set_fix(libvirt, "install vmperf-agent in the guest yourself.");
        return error_set(error, "the guest has systemd %lu, and the agent's unit needs %d or later", systemd,
                         SYSTEMD_LEAST);
    }
    if (guest->is_confined) {
        libvirt_set_fix(
            libvirt, "vmperf does not change a security policy. Install vmperf-agent in the guest yourself.");
        return error_set(error,
                         "the guest's SELinux policy confines qemu-guest-agent (virt_qemu_ga_t), so it "
                         "cannot start vmperf-agent");
    }
    if (!guest->is_root) {
        libvirt_set_fix(libvirt,
                        "run qemu-guest-agent as root, or install vmperf-agent in the guest yourself.");
        return error_set(error, "the guest's qemu-guest-agent does not run as root");
    }
    if (guest->missing_tool[0]) {
        libvirt_set_fix(libvirt, "install gzip, sha256sum and mount in the guest; busybox has all three.");
        return error_set(error, "the guest has no %s", guest->missing_tool);
    }
    return 0;
}

int guest_install_copy(struct libvirt *libvirt, const struct install_kind *kind,
                       const struct agent_binary *binary, struct error *error)
{
    char path[64];
    TEXT_FORMAT(path, "%s/vmperf-agent.gz", kind->folder);
    byte_vec compressed = {0};
    bool has_failed =
        agent_binary_compress(binary, &compressed, error) < 0 ||
        qemu_ga_run_script(libvirt, json_pack("[ss]", "prepare", kind->name), NULL, error) < 0 ||
        interrupt_check(error) < 0 || qemu_ga_write_file(libvirt, path, &compressed, error) < 0;
    VEC_FREE(&compressed);
    return has_failed ? -1 : 0;
}

/* Each setting of the unit's [Service] section, as an option of systemd-run. */
static void add_properties(json_t *arguments)
{
    AUTO_FREE char *unit =
        memory_copy_string(strstr(attach_agent_unit, "[Service]\n") + strlen("[Service]\n"));
    char *rest;
    for (const char *line = strtok_r(unit, "\n", &rest); line && line[0] != '[';
         line = strtok_r(NULL, "\n", &rest)) {
        if (line[0] != '#' && !text_after(line, "ExecStart=") && !text_after(line, "EnvironmentFile="))
            json_array_append_new(arguments, json_sprintf("--property=%s", line));
    }
}

/* The unit, with the full path of our copy in its command. */
static json_t *persistent_unit(void)
{
    const char *command = strstr(attach_agent_unit, "\nExecStart=") + strlen("\nExecStart=");
    return json_sprintf(
        "# Written by `vmperf attach --persistent` on this VM's host. `vmperf detach` removes it.\n%.*s%s/%s",
        (int)(command - attach_agent_unit), attach_agent_unit, install_persistent.folder, command);
}

int guest_install_start(struct libvirt *libvirt, const struct install_kind *kind,
                        const struct agent_binary *binary, bool starts_now, struct error *error)
{
    char hash[SHA256_TEXT_SIZE];
    agent_binary_hash(binary, hash);
    json_t *arguments = json_pack("[sss]", "install", kind->name, hash);
    if (kind == &install_persistent) {
        json_array_append_new(arguments, persistent_unit());
        json_array_append_new(arguments, json_string(starts_now ? "now" : "later"));
    } else {
        add_properties(arguments);
    }
    return qemu_ga_run_script(libvirt, arguments, NULL, error);
}

void guest_install_read_log(struct libvirt *libvirt, const struct install_kind *kind, char *text, size_t size)
{
    struct guest_process process;
    struct error ignored;
    bool has_log = qemu_ga_run_script(libvirt, json_pack("[ss]", "log", kind->name), &process, &ignored) == 0;
    text_copy(text, size, has_log ? process.complaint : "");
}

int guest_install_remove(struct libvirt *libvirt, const struct install_kind *kind, struct error *error)
{
    return qemu_ga_run_script(libvirt, json_pack("[ss]", "remove", kind->name), NULL, error);
}
