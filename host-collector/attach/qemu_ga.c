#include "attach/qemu_ga.h"

#include <netinet/in.h>
#include <resolv.h>

#include "attach/interrupt.h"
#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"

extern const char attach_guest_script[];

enum {
    /* Two fit one run of virsh. qemu-guest-agent has been seen to hang on a write of 1 MiB. */
    CHUNK_SIZE = 47 << 10,
    CHUNKS_PER_RUN = 2,
};

#define INSTALL_BY_HAND                                                                                      \
    "Or install vmperf-agent in the guest yourself, and add the device:\n"                                   \
    "  echo \"<vsock model='virtio'><cid auto='yes'/></vsock>\" | virsh attach-device %s /dev/stdin --live"

int qemu_ga_check_channel(struct virsh *virsh, const struct libvirt_domain *live, struct error *error)
{
    if (!live->has_guest_agent_channel) {
        virsh_set_fix(virsh,
                      "add the channel, and install the package qemu-guest-agent in the guest:\n"
                      "  echo \"<channel type='unix'><target type='virtio' "
                      "name='org.qemu.guest_agent.0'/></channel>\" |"
                      " virsh attach-device %s /dev/stdin --live --config\n"
                      "If the VM has no virtio-serial controller, leave out --live, and power it off and "
                      "on.\n" INSTALL_BY_HAND,
                      virsh->domain_word, virsh->domain_word);
        return error_set(error,
                         "the VM has no channel for qemu-guest-agent, through which vmperf-agent is copied");
    }
    if (live->guest_agent_is_disconnected) {
        virsh_set_fix(virsh,
                      "in the guest, install the package qemu-guest-agent, and run \"systemctl start "
                      "qemu-guest-agent\".\n" INSTALL_BY_HAND,
                      virsh->domain_word);
        return error_set(error, "qemu-guest-agent is not running in the guest");
    }
    return 0;
}

static void suggest_patience(struct virsh *virsh)
{
    virsh_set_fix(virsh, "if the guest is only slow, give it longer, as in --timeout 5m. Otherwise restart "
                         "its qemu-guest-agent.");
}

static json_t *make_command(const char *name, json_t *arguments)
{
    return json_pack("{ss so*}", "execute", name, "arguments", arguments);
}

/* In JSON a single quote can only be inside a string, where it can be written as an escape. */
static bool post_commands(struct guest_commands *mailbox, const json_t *commands)
{
    size_t size = 0;
    for (size_t i = 0; i < json_array_size(commands); i++) {
        AUTO_FREE char *text = json_dumps(json_array_get(commands, i), JSON_COMPACT | JSON_ENSURE_ASCII);
        for (const char *next = text; next && *next; next++) {
            if (size + sizeof "\\u0027\n" >= sizeof mailbox->text)
                return false;
            if (*next == '\'')
                size = (size_t)(stpcpy(mailbox->text + size, "\\u0027") - mailbox->text);
            else
                mailbox->text[size++] = *next;
        }
        mailbox->text[size++] = '\n';
    }
    mailbox->text[size] = '\0';
    return true;
}

/* Takes the array of commands. `*results` is an array for the caller to release, even after a failure. */
static int execute(struct virsh *virsh, json_t *commands, json_t **results, struct error *error)
{
    byte_vec output = {0};
    int result = post_commands(broker_get_plan(virsh->broker)->guest_commands, commands)
                     ? virsh_run(virsh, VIRSH_GUEST_COMMANDS, &output, error)
                     : error_set(error, "the command is too long");
    *results = guest_reply_results((const char *)output.items, output.count);
    if (result == 0 && json_array_size(*results) != json_array_size(commands))
        result = error_set(error, "its answer is malformed");
    VEC_FREE(&output);
    json_decref(commands);
    if (result == 0 || error->code == EINTR || error->code == ESRCH)
        return result;
    if (error->code == ETIMEDOUT || strstr(error->text, "not responding") || strstr(error->text, "imed out"))
        suggest_patience(virsh);
    return error_prefix(error, "qemu-guest-agent");
}

/* Takes the arguments. */
static json_t *script_command(json_t *arguments)
{
    json_t *words = json_pack("[sss]", "-c", attach_guest_script, "vmperf-attach");
    json_array_extend(words, arguments);
    json_decref(arguments);
    return make_command("guest-exec",
                        json_pack("{ss so sb}", "path", "/bin/sh", "arg", words, "capture-output", true));
}

/* A first signal does not end the wait: what the script does cannot be undone while it runs. */
static int await_script(struct virsh *virsh, const json_t *started, struct guest_process *process,
                        struct error *error)
{
    json_t *pid = json_object_get(started, "pid");
    if (!json_is_integer(pid))
        return error_set(error, "qemu-guest-agent's answer to guest-exec is malformed");
    uint64_t started_ns = clock_monotonic_ns();
    for (*process = (struct guest_process){0}; !process->has_exited;) {
        if (virsh_wait(virsh, started_ns, "the end of a command in the guest", error) < 0) {
            if (error->code == ETIMEDOUT)
                suggest_patience(virsh);
            return -1;
        }
        json_t *results;
        int result =
            execute(virsh, json_pack("[o]", make_command("guest-exec-status", json_pack("{sO}", "pid", pid))),
                    &results, error);
        if (result == 0)
            result = guest_reply_process(json_array_get(results, 0), process, error);
        json_decref(results);
        if (result < 0)
            return -1;
    }
    if (!process->has_succeeded)
        return error_set(error, "in the guest: %s",
                         process->complaint[0] ? process->complaint
                                               : "a command has failed without a message");
    return 0;
}

int qemu_ga_run_script(struct virsh *virsh, json_t *arguments, struct guest_process *process,
                       struct error *error)
{
    json_t *results;
    struct guest_process unwanted;
    int result = execute(virsh, json_pack("[o]", script_command(arguments)), &results, error);
    if (result == 0)
        result = await_script(virsh, json_array_get(results, 0), process ? process : &unwanted, error);
    json_decref(results);
    return result;
}

static int fail_as_forbidden(struct virsh *virsh, const char *command, struct error *error)
{
    virsh_set_fix(virsh,
                  "that is the guest's security policy, which vmperf does not change. Its administrator can "
                  "allow guest-exec,\n"
                  "guest-exec-status, guest-file-open, guest-file-write and guest-file-close, and restart "
                  "qemu-guest-agent. They are\n"
                  "listed in /etc/sysconfig/qemu-ga on RHEL and SUSE, and as block-rpcs in "
                  "/etc/qemu/qemu-ga.conf elsewhere.\n" INSTALL_BY_HAND,
                  virsh->domain_word);
    return error_set(error, "the guest's qemu-guest-agent forbids %s", command);
}

int qemu_ga_inspect(struct virsh *virsh, bool needs_files, struct guest_state *state, struct error *error)
{
    json_t *results;
    struct guest_process process;
    int result = execute(
        virsh,
        json_pack("[oo]", make_command("guest-info", NULL), script_command(json_pack("[s]", "inspect"))),
        &results, error);
    const json_t *info = json_array_get(results, 0);
    const char *forbidden =
        json_object_get(info, "supported_commands") ? guest_reply_missing_command(info, needs_files) : NULL;
    if (forbidden) {
        result = fail_as_forbidden(virsh, forbidden, error);
    } else if (result == 0) {
        result = await_script(virsh, json_array_get(results, 1), &process, error);
    } else if (strstr(error->text, "Failed to execute")) {
        virsh_set_fix(virsh,
                      "vmperf-agent needs a Linux guest with /bin/sh. If this is one, its SELinux or "
                      "AppArmor policy may keep\n"
                      "qemu-guest-agent from running programs.\n" INSTALL_BY_HAND,
                      virsh->domain_word);
    }
    json_decref(results);
    return result < 0 ? -1 : guest_reply_state(process.output, state, error);
}

static json_t *close_command(json_t *handle)
{
    return make_command("guest-file-close", json_pack("{sO}", "handle", handle));
}

/* Writes the next chunks, and with the last of them closes the file. A short write shows when the hash is
 * checked. */
static int write_chunks(struct virsh *virsh, json_t *handle, const byte_vec *bytes, size_t *offset,
                        struct error *error)
{
    json_t *commands = json_array(), *results;
    for (int i = 0; i < CHUNKS_PER_RUN && *offset < bytes->count; i++) {
        char encoded[(CHUNK_SIZE + 2) / 3 * 4 + 1];
        size_t size = MIN(bytes->count - *offset, CHUNK_SIZE);
        b64_ntop(bytes->items + *offset, size, encoded, sizeof encoded);
        json_array_append_new(
            commands,
            make_command("guest-file-write", json_pack("{sO ss}", "handle", handle, "buf-b64", encoded)));
        *offset += size;
    }
    if (*offset == bytes->count)
        json_array_append_new(commands, close_command(handle));
    int result = execute(virsh, commands, &results, error);
    json_decref(results);
    return result;
}

int qemu_ga_write_file(struct virsh *virsh, const char *path, const byte_vec *bytes, struct error *error)
{
    json_t *opened, *closed = NULL;
    json_t *open = make_command("guest-file-open", json_pack("{ss ss}", "path", path, "mode", "wb"));
    int result = execute(virsh, json_pack("[o]", open), &opened, error);
    json_t *handle = json_array_get(opened, 0);
    if (result == 0 && !json_is_integer(handle))
        result = error_set(error, "qemu-guest-agent's answer to guest-file-open is malformed");
    size_t offset = 0;
    while (result == 0 && offset < bytes->count)
        result = interrupt_check(error) < 0 ? -1 : write_chunks(virsh, handle, bytes, &offset, error);
    struct error ignored;
    if (json_is_integer(handle) && offset < bytes->count)
        execute(virsh, json_pack("[o]", close_command(handle)), &closed, &ignored);
    json_decref(closed);
    json_decref(opened);
    return result;
}
