#include "attach/qemu_ga.h"

#include <netinet/in.h>
#include <resolv.h>

#include "attach/dialogue.h"
#include "attach/interrupt.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"

extern const char attach_guest_script[];

enum {
    CHUNK_SIZE = 48 << 10, /* a write of 192 KiB has been seen to get no answer, with libvirt 9.0 */
};

#define INSTALL_BY_HAND                                                                                      \
    "Or install vmperf-agent in the guest yourself, and add the device:\n"                                   \
    "  echo \"<vsock model='virtio'><cid auto='yes'/></vsock>\" | virsh attach-device %s /dev/stdin --live"

int qemu_ga_check_channel(struct libvirt *libvirt, const struct libvirt_domain *live, struct error *error)
{
    if (!live->has_guest_agent_channel) {
        libvirt_set_fix(libvirt,
                        "add the channel, and install the package qemu-guest-agent in the guest:\n"
                        "  echo \"<channel type='unix'><target type='virtio' "
                        "name='org.qemu.guest_agent.0'/></channel>\" |"
                        " virsh attach-device %s /dev/stdin --live --config\n"
                        "If the VM has no virtio-serial controller, leave out --live, and power it off and "
                        "on.\n" INSTALL_BY_HAND,
                        libvirt->domain_word, libvirt->domain_word);
        return error_set(error,
                         "the VM has no channel for qemu-guest-agent, through which vmperf-agent is copied");
    }
    if (live->guest_agent_is_disconnected) {
        libvirt_set_fix(libvirt,
                        "in the guest, install the package qemu-guest-agent, and run \"systemctl start "
                        "qemu-guest-agent\".\n" INSTALL_BY_HAND,
                        libvirt->domain_word);
        return error_set(error, "qemu-guest-agent is not running in the guest");
    }
    return 0;
}

static void suggest_patience(struct libvirt *libvirt)
{
    libvirt_set_fix(libvirt,
                    "if the guest is only slow, give it longer, as in --timeout 5m. Otherwise restart "
                    "its qemu-guest-agent.");
}

/* Takes the arguments, which may be NULL. Gives the result, for the caller to release. */
static json_t *execute(struct libvirt *libvirt, const char *name, json_t *arguments, struct error *error)
{
    json_t *command = json_pack("{ss so*}", "execute", name, "arguments", arguments);
    AUTO_FREE char *text = json_dumps(command, JSON_COMPACT);
    json_decref(command);
    byte_vec answer = {0};
    json_t *result = NULL;
    if (libvirt_ask(libvirt, LIBVIRT_GUEST_COMMAND, text, &answer, error) == 0 &&
        !(result = guest_reply_result(answer.items, answer.count)))
        error_format(error, 0, "its answer is malformed");
    VEC_FREE(&answer);
    if (result || error->code == EINTR || error->code == ESRCH)
        return result;
    if (error->code == ETIMEDOUT || error->code == ETIME)
        suggest_patience(libvirt);
    error_prepend(error, "qemu-guest-agent");
    return NULL;
}

/* The same, for a command whose result says nothing. */
static int perform(struct libvirt *libvirt, const char *name, json_t *arguments, struct error *error)
{
    json_t *result = execute(libvirt, name, arguments, error);
    json_decref(result);
    return result ? 0 : -1;
}

/* Takes the arguments. */
static json_t *start_script(struct libvirt *libvirt, json_t *arguments, struct error *error)
{
    json_t *words = json_pack("[sss]", "-c", attach_guest_script, "vmperf-attach");
    json_array_extend(words, arguments);
    json_decref(arguments);
    return execute(libvirt, "guest-exec",
                   json_pack("{ss so sb}", "path", "/bin/sh", "arg", words, "capture-output", true), error);
}

/* A first signal does not end the wait: what the script does cannot be undone while it runs. */
static int await_script(struct libvirt *libvirt, const json_t *started, struct guest_process *process,
                        struct error *error)
{
    json_t *pid = json_object_get(started, "pid");
    if (!json_is_integer(pid))
        return error_set(error, "qemu-guest-agent's answer to guest-exec is malformed");
    uint64_t started_ns = clock_monotonic_ns();
    for (*process = (struct guest_process){0}; !process->has_exited;) {
        if (libvirt_wait(libvirt, started_ns, "the end of a command in the guest", error) < 0) {
            if (error->code == ETIMEDOUT)
                suggest_patience(libvirt);
            return -1;
        }
        json_t *status = execute(libvirt, "guest-exec-status", json_pack("{sO}", "pid", pid), error);
        int result = status ? guest_reply_process(status, process, error) : -1;
        json_decref(status);
        if (result < 0)
            return -1;
    }
    if (!process->has_succeeded)
        return error_set(error, "in the guest: %s",
                         process->complaint[0] ? process->complaint
                                               : "a command has failed without a message");
    return 0;
}

int qemu_ga_run_script(struct libvirt *libvirt, json_t *arguments, struct guest_process *process,
                       struct error *error)
{
    struct guest_process unwanted;
    json_t *started = start_script(libvirt, arguments, error);
    int result = started ? await_script(libvirt, started, process ? process : &unwanted, error) : -1;
    json_decref(started);
    return result;
}

/* While the file systems are frozen, qemu-guest-agent disables all commands that could write. */
static int fail_as_forbidden(struct libvirt *libvirt, const char *command, struct error *error)
{
    json_t *status = execute(libvirt, "guest-fsfreeze-status", NULL, error);
    bool is_frozen = json_is_string(status) && text_equal(json_string_value(status), "frozen");
    json_decref(status);
    if (is_frozen) {
        libvirt_set_fix(libvirt,
                        "try again when the backup or snapshot has ended. If none is running:\n"
                        "  virsh domfsthaw %s",
                        libvirt->domain_word);
        return error_set(error, "the guest's file systems are frozen");
    }
    libvirt_set_fix(
        libvirt,
        "that is the guest's security policy, which vmperf does not change. Its administrator can "
        "allow guest-exec,\n"
        "guest-exec-status, guest-file-open, guest-file-write and guest-file-close, and restart "
        "qemu-guest-agent. They are\n"
        "listed in /etc/sysconfig/qemu-ga on RHEL and SUSE, and as block-rpcs in "
        "/etc/qemu/qemu-ga.conf elsewhere.\n" INSTALL_BY_HAND,
        libvirt->domain_word);
    return error_set(error, "the guest's qemu-guest-agent forbids %s", command);
}

int qemu_ga_inspect(struct libvirt *libvirt, bool needs_files, struct guest_state *state, struct error *error)
{
    dialogue_say("Asking the guest's qemu-guest-agent. For that, libvirt marks the VM as tainted "
                 "(custom-ga-command) until it is powered off.");
    json_t *info = execute(libvirt, "guest-info", NULL, error);
    const char *forbidden =
        json_object_get(info, "supported_commands") ? guest_reply_missing_command(info, needs_files) : NULL;
    json_decref(info);
    if (!info || forbidden)
        return info ? fail_as_forbidden(libvirt, forbidden, error) : -1;
    struct guest_process process;
    int result = qemu_ga_run_script(libvirt, json_pack("[s]", "inspect"), &process, error);
    /* These are the guest agent's words, which libvirt does not translate. */
    if (result < 0 && strstr(error->text, "Failed to execute")) {
        libvirt_set_fix(libvirt,
                        "vmperf-agent needs a Linux guest with /bin/sh. If this is one, its SELinux or "
                        "AppArmor policy may keep\n"
                        "qemu-guest-agent from running programs.\n" INSTALL_BY_HAND,
                        libvirt->domain_word);
    }
    return result < 0 ? -1 : guest_reply_state(process.output, state, error);
}

/* A short write shows when the hash is checked. */
static int write_chunks(struct libvirt *libvirt, json_t *handle, const byte_vec *bytes, struct error *error)
{
    const size_t encoded_size = (CHUNK_SIZE + 2) / 3 * 4 + 1;
    AUTO_FREE char *encoded = memory_allocate(encoded_size, 1);
    for (size_t offset = 0; offset < bytes->count; offset += CHUNK_SIZE) {
        b64_ntop(bytes->items + offset, MIN(bytes->count - offset, CHUNK_SIZE), encoded, encoded_size);
        if (interrupt_check(error) < 0 ||
            perform(libvirt, "guest-file-write", json_pack("{sO ss}", "handle", handle, "buf-b64", encoded),
                    error) < 0)
            return -1;
    }
    return 0;
}

int qemu_ga_write_file(struct libvirt *libvirt, const char *path, const byte_vec *bytes, struct error *error)
{
    json_t *handle =
        execute(libvirt, "guest-file-open", json_pack("{ss ss}", "path", path, "mode", "wb"), error);
    int result = -1;
    if (json_is_integer(handle)) {
        struct error ignored;
        result = write_chunks(libvirt, handle, bytes, error);
        result |= perform(libvirt, "guest-file-close", json_pack("{sO}", "handle", handle),
                          result < 0 ? &ignored : error);
    } else if (handle) {
        error_format(error, 0, "qemu-guest-agent's answer to guest-file-open is malformed");
    }
    json_decref(handle);
    return result;
}
