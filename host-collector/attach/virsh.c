#include "attach/virsh.h"

#include <poll.h>

#include "attach/interrupt.h"
#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    GUEST_OUTPUT_MAX = 256 << 10,
    /* Time for virsh to start, and to report a timeout of libvirt's own. */
    GRACE_SECONDS = 5,
    SIGNAL_CHECK_MS = 200,
};

void virsh_set_fix(struct virsh *virsh, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(virsh->fix, sizeof virsh->fix, format, arguments);
    va_end(arguments);
}

/* Reads stdout and stderr until both have closed. */
static int gather(const int fds[2], byte_vec streams[2], size_t limit, uint64_t limit_ns, struct error *error)
{
    uint64_t deadline_ns = clock_monotonic_ns() + limit_ns;
    struct pollfd waits[] = {{.fd = fds[0], .events = POLLIN}, {.fd = fds[1], .events = POLLIN}};
    while (waits[0].fd >= 0 || waits[1].fd >= 0) {
        char text[TEXT_NUMBER_SIZE];
        if (interrupt_check_urgent(error) < 0)
            return -1;
        if (clock_monotonic_ns() >= deadline_ns)
            return error_errno(error, ETIMEDOUT, "virsh has not finished after %s",
                               text_duration(limit_ns, text));
        if (poll(waits, 2, SIGNAL_CHECK_MS) <= 0)
            continue;
        for (size_t i = 0; i < 2; i++) {
            char bytes[1 << 14];
            ssize_t size = waits[i].revents ? read(waits[i].fd, bytes, sizeof bytes) : -1;
            if (size > 0)
                byte_vec_append(&streams[i], bytes, (size_t)size);
            else if (waits[i].revents)
                waits[i].fd = -1;
            if (streams[i].count > limit)
                return error_set(error, "the answer is larger than the limit of %zu KiB", limit >> 10);
        }
    }
    return 0;
}

/* virsh starts each line with "error: ". The guest's own words can be among them. */
static int fail_with_message(char *text, struct error *error)
{
    char message[400] = "", clean[sizeof message], *rest;
    const char *previous = "";
    for (const char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *words = text_after(line, "error: ");
        if (!text_equal(line, previous) && !strstr(line, "/dev/stdin"))
            TEXT_APPEND(message, "%s%s", message[0] ? ": " : "", words ? words : line);
        previous = line;
    }
    TEXT_CLEAN(clean, message);
    return error_set(error, "%s", clean[0] ? clean : "virsh has failed without a message");
}

static void terminate(byte_vec *bytes)
{
    VEC_PUSH(bytes, '\0');
    bytes->count--;
}

static int finish(struct virsh *virsh, bool kills, bool *has_succeeded, struct error *error)
{
    struct broker_message reply = {0};
    int result = broker_call(virsh->broker, (struct broker_request){REQUEST_FINISH_VIRSH, .index = kills},
                             &reply, error);
    *has_succeeded = result == 0 && reply.data.items[0];
    broker_message_deinit(&reply);
    return result;
}

static int run(struct virsh *virsh, enum virsh_action action, byte_vec streams[2], struct error *error)
{
    struct broker_request request = broker_request_for(REQUEST_START_VIRSH, &virsh->vm);
    request.index = action;
    request.value = (virsh->timeout_ns + NS_PER_SECOND - 1) / NS_PER_SECOND;
    struct broker_message started = {0};
    if (interrupt_check_urgent(error) < 0 || broker_call(virsh->broker, request, &started, error) < 0) {
        if (error->code == ENOENT)
            virsh_set_fix(virsh, "install libvirt's client: the package libvirt-clients, or libvirt-client "
                                 "on RHEL and Fedora.");
        return -1;
    }
    int result =
        gather(started.fds.items, streams, action == VIRSH_GUEST_COMMANDS ? GUEST_OUTPUT_MAX : DOMAIN_XML_MAX,
               (request.value + GRACE_SECONDS) * NS_PER_SECOND, error);
    bool has_succeeded;
    result |= finish(virsh, result < 0, &has_succeeded, result < 0 ? NULL : error);
    broker_message_deinit(&started);
    terminate(&streams[1]);
    /* Of several commands, only the last decides virsh's exit status. */
    if (result == 0 && (!has_succeeded || strstr((const char *)streams[1].items, "error: ")))
        return fail_with_message((char *)streams[1].items, error);
    return result;
}

int virsh_run(struct virsh *virsh, enum virsh_action action, byte_vec *output, struct error *error)
{
    byte_vec streams[2] = {0};
    int result = run(virsh, action, streams, error);
    terminate(&streams[0]);
    VEC_FREE(&streams[1]);
    VEC_FREE(output ? output : &streams[0]);
    if (output)
        *output = streams[0];
    return result;
}

static int read_domain(struct virsh *virsh, enum virsh_action action, struct libvirt_domain *domain,
                       struct error *error)
{
    byte_vec xml = {0};
    int result = virsh_run(virsh, action, &xml, error);
    if (result == 0)
        result = libvirt_domain_parse(xml.items, xml.count, domain, error);
    VEC_FREE(&xml);
    return result;
}

int virsh_read_live(struct virsh *virsh, struct libvirt_domain *domain, struct error *error)
{
    return read_domain(virsh, VIRSH_DUMP_LIVE, domain, error);
}

int virsh_read_definition(struct virsh *virsh, struct libvirt_domain *domain, bool *is_defined,
                          struct error *error)
{
    memset(domain, 0, sizeof *domain);
    byte_vec uuids = {0};
    int result = virsh_run(virsh, VIRSH_LIST_DEFINED, &uuids, error);
    *is_defined = result == 0 && strstr((const char *)uuids.items, virsh->vm.identity.uuid);
    VEC_FREE(&uuids);
    return *is_defined ? read_domain(virsh, VIRSH_DUMP_DEFINITION, domain, error) : result;
}

int virsh_wait(const struct virsh *virsh, uint64_t started_ns, const char *awaited, struct error *error)
{
    uint64_t waited_ns = clock_monotonic_ns() - started_ns;
    char text[TEXT_NUMBER_SIZE];
    if (waited_ns >= virsh->timeout_ns) {
        error_format(error, 0, "%s has not happened after %s", awaited,
                     text_duration(virsh->timeout_ns, text));
        error->code = ETIMEDOUT;
        return -1;
    }
    /* Each look takes CPU time from a host that may be short of it. */
    interrupt_sleep(MIN(MAX(waited_ns / 2, 10 * NS_PER_MS), NS_PER_SECOND));
    return interrupt_check_urgent(error);
}
