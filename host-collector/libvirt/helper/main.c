/* vmperf-libvirt: see libvirt/requests.h. It parses neither a domain's XML nor a guest's answer. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "base/scope.h"
#include "base/text.h"
#include "libvirt/domain_xml.h"
#include "libvirt/helper/api.h"
#include "libvirt/requests.h"
#include "privsep/channel.h"

#define LOCK_FILE "/run/vmperf-attach.lock"
#define DEVICE_XML "<vsock model='virtio'><cid auto='yes'/><alias name='" DOMAIN_OWN_VSOCK_ALIAS "'/></vsock>"

enum {
    AGENT_COMMAND_TIMEOUT = 112, /* VIR_ERR_AGENT_COMMAND_TIMEOUT, from libvirt 11.2 on */
};

struct helper {
    struct libvirt_api api;
    struct libvirt_request first;
    virDomainPtr domain;
};

static int fail(const struct helper *helper, struct error *error)
{
    const virError *last = helper->api.virGetLastError();
    int code = last ? last->code : VIR_ERR_OK;
    error_format(error, 0, "%s",
                 last && last->message ? last->message : "libvirt has failed without a message");
    if (code == VIR_ERR_NO_DOMAIN || (helper->domain && helper->api.virDomainIsActive(helper->domain) == 0))
        error->code = ESRCH;
    else if (code == VIR_ERR_AGENT_UNRESPONSIVE || code == VIR_ERR_OPERATION_TIMEOUT ||
             code == AGENT_COMMAND_TIMEOUT)
        error->code = ETIME;
    else if (code == VIR_ERR_CONFIG_UNSUPPORTED)
        error->code = ENOTSUP;
    return -1;
}

/* Two runs for one VM would undo each other's steps. The lock is on one byte for each VMM, and lasts as this
 * process does. */
static int lock_vm(uint32_t pid, struct error *error)
{
    AUTO_CLOSE int fd = open(LOCK_FILE, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = pid, .l_len = 1};
    if (fd < 0)
        return error_errno(error, errno, LOCK_FILE);
    if (fcntl(fd, F_SETLK, &lock) < 0)
        return error_set(error, "another vmperf attach or detach is working on this VM");
    scope_take_fd(&fd);
    return 0;
}

static int open_domain(struct helper *helper, struct error *error)
{
    if (lock_vm(helper->first.pid, error) < 0 || libvirt_api_load(&helper->api, error) < 0)
        return -1;
    virConnectPtr connection = helper->api.virConnectOpen("qemu:///system");
    helper->domain =
        connection ? helper->api.virDomainLookupByUUIDString(connection, helper->first.uuid) : NULL;
    return helper->domain ? 0 : fail(helper, error);
}

/* Takes the text. */
static int reply_with(const struct helper *helper, char *text, size_t limit, byte_vec *reply,
                      struct error *error)
{
    AUTO_FREE char *taken = text;
    if (!taken)
        return fail(helper, error);
    if (strlen(taken) > limit)
        return error_set(error, "the answer is larger than the limit of %zu KiB", limit >> 10);
    byte_vec_append(reply, taken, strlen(taken));
    return 0;
}

static int act(const struct helper *helper, const struct libvirt_request *request, const char *command,
               byte_vec *reply, struct error *error)
{
    const struct libvirt_api *api = &helper->api;
    virDomainPtr domain = helper->domain;
    unsigned scope = request->action == LIBVIRT_ADD_VSOCK_LIVE || request->action == LIBVIRT_REMOVE_VSOCK_LIVE
                         ? VIR_DOMAIN_AFFECT_LIVE
                         : VIR_DOMAIN_AFFECT_CONFIG;
    int result;
    switch (request->action) {
    case LIBVIRT_DUMP_LIVE:
        return reply_with(helper, api->virDomainGetXMLDesc(domain, 0), DOMAIN_XML_MAX, reply, error);
    case LIBVIRT_DUMP_DEFINITION:
        if ((result = api->virDomainIsPersistent(domain)) <= 0)
            break;
        return reply_with(helper, api->virDomainGetXMLDesc(domain, VIR_DOMAIN_XML_INACTIVE), DOMAIN_XML_MAX,
                          reply, error);
    case LIBVIRT_ADD_VSOCK_LIVE:
    case LIBVIRT_ADD_VSOCK_TO_DEFINITION:
        result = api->virDomainAttachDeviceFlags(domain, DEVICE_XML, scope);
        break;
    case LIBVIRT_REMOVE_VSOCK_LIVE:
    case LIBVIRT_REMOVE_VSOCK_FROM_DEFINITION:
        result = api->virDomainDetachDeviceAlias(domain, DOMAIN_OWN_VSOCK_ALIAS, scope);
        break;
    case LIBVIRT_GUEST_COMMAND:
        return reply_with(helper,
                          api->virDomainQemuAgentCommand(domain, command, (int)request->timeout_seconds, 0),
                          GUEST_ANSWER_MAX, reply, error);
    default:
        return error_errno(error, EINVAL, "the request");
    }
    return result < 0 ? fail(helper, error) : 0;
}

static int answer(struct helper *helper, byte_vec *message, byte_vec *reply, struct error *error)
{
    struct libvirt_request request;
    if (message->count < sizeof request)
        return error_errno(error, EINVAL, "the request");
    memcpy(&request, message->items, sizeof request);
    request.uuid[sizeof request.uuid - 1] = '\0';
    VEC_PUSH(message, '\0');
    if (!helper->first.pid)
        helper->first = request;
    if (!request.pid || !text_equal(request.uuid, helper->first.uuid))
        return error_errno(error, EPERM, "the request is about another domain");
    if (!helper->domain && open_domain(helper, error) < 0)
        return -1;
    return act(helper, &request, (const char *)message->items + sizeof request, reply, error);
}

/* vmperf has no right to kill this process, which may be waiting for libvirt. */
static void *end_with_caller(void *unused)
{
    (void)unused;
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDIN_FILENO, POLLRDHUP, 0}, 1, -1));
    _exit(0);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, end_with_caller, NULL) != 0)
        return 1;
    struct helper helper = {0};
    struct broker_message request = {0}, reply = {0};
    for (bool fds_lost;
         channel_receive(STDIN_FILENO, sizeof helper.first + GUEST_COMMAND_MAX, &request, &fds_lost) == 0;
         broker_message_deinit(&request)) {
        struct error error = {0};
        channel_reply(STDIN_FILENO, &reply,
                      answer(&helper, &request.data, &reply.data, &error) < 0 ? &error : NULL);
    }
    _exit(0);
}
