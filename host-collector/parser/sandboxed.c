#include "parser/sandboxed.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/scope.h"
#include "parser/qemu_config.h"
#include "parser/vmm_dialogue.h"
#include "privileges/confine.h"
#include "privsep/channel.h"

enum {
    HEAP_MAX = 64 << 20,
    COMMAND_LINE_MAX = 1 << 20,
    CONFIG_MAX = 1 << 18,
    MAPS_MAX = 4 << 20,
    /* QMP serves one client at a time, so a connection must not be held for long. */
    ANSWER_LIMIT_SECONDS = 3,
    READ_LIMIT_SECONDS = 60,
};

static int converse(int socket, struct vmm_arguments *arguments, struct error *error)
{
    byte_vec request = {0};
    struct vmm_dialogue *dialogue = vmm_dialogue_create(arguments->kind, &request);
    enum dialogue_status status = DIALOGUE_GOES_ON;
    while (status == DIALOGUE_GOES_ON && file_write_all(socket, request.items, request.count) == 0) {
        char bytes[1 << 14];
        ssize_t size = read(socket, bytes, sizeof bytes);
        request.count = 0;
        status = size > 0 ? vmm_dialogue_feed(dialogue, bytes, (size_t)size, &request, arguments)
                          : DIALOGUE_FAILED;
    }
    vmm_dialogue_destroy(dialogue);
    VEC_FREE(&request);
    return status == DIALOGUE_ANSWERED ? 0
                                       : error_set(error, "the VMM has not said where its vsock device is");
}

/* A VMM maps the shared page of each vCPU that it runs. */
static uint32_t count_mapped_vcpus(const char *maps)
{
    uint32_t count = 0;
    for (const char *next = maps; (next = strstr(next, " anon_inode:kvm-vcpu:")); next++)
        count++;
    return count;
}

static int parse_file(enum parse_kind kind, int fd, struct parsed *parsed, struct error *error)
{
    static const size_t limits[] = {[PARSE_COMMAND_LINE] = COMMAND_LINE_MAX,
                                    [PARSE_CONFIG] = CONFIG_MAX,
                                    [PARSE_DOMAIN] = DOMAIN_XML_MAX,
                                    [PARSE_MAPS] = MAPS_MAX};
    byte_vec bytes = {0};
    int result = 0;
    /* Of a command line that is too long, the start is still there. */
    if (file_read_fd(fd, limits[kind], &bytes) < 0 && (kind != PARSE_COMMAND_LINE || errno != EFBIG))
        result = error_errno(error, errno, "cannot read it");
    else if (kind == PARSE_COMMAND_LINE)
        vmm_arguments_parse(bytes.items, bytes.count, &parsed->arguments, &parsed->files);
    else if (kind == PARSE_DOMAIN)
        result = libvirt_domain_parse(bytes.items, bytes.count, &parsed->domain, error);
    else if (kind == PARSE_MAPS)
        parsed->mapped_vcpus = count_mapped_vcpus((const char *)bytes.items);
    else if (parsed->arguments.kind == VMM_QEMU)
        qemu_config_parse(bytes.items, bytes.count, &parsed->arguments);
    else
        vmm_arguments_add_firecracker_config(bytes.items, bytes.count, &parsed->arguments);
    VEC_FREE(&bytes);
    return result;
}

static int serve_request(const struct broker_message *message)
{
    struct parse_request request;
    memcpy(&request, message->data.items, sizeof request);
    setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0});
    alarm(request.kind == PARSE_ANSWER ? ANSWER_LIMIT_SECONDS : READ_LIMIT_SECONDS);
    int input = message->fds.items[0];
    struct error error = {0};
    int result = request.kind == PARSE_ANSWER ? converse(input, &request.parsed.arguments, &error)
                                              : parse_file(request.kind, input, &request.parsed, &error);
    close(input);
    struct broker_message reply = {0};
    byte_vec_append(&reply.data, &request.parsed, sizeof request.parsed);
    return channel_reply(message->fds.items[1], &reply, result < 0 ? &error : NULL) < 0;
}

static int confine(int channel, struct error *error)
{
    int_vec fds = {0};
    file_list_numbers(&fds, "/proc/self/fd");
    VEC_EACH(fd, &fds)
        if (*fd != channel)
            close(*fd);
    VEC_FREE(&fds);
    signal(SIGCHLD, SIG_IGN);
    signal(SIGALRM, SIG_DFL);
    const char *kept;
    confine_memory(HEAP_MAX);
    if (confine_user(&kept, error) < 0)
        return -1;
    /* jansson and expat seed their hash tables. Without CAP_SYS_RESOURCE, a limit can only be lowered. */
    return confine_system_calls(
        "recvmsg sendmsg sendto read write close clone set_robust_list alarm setitimer "
        "prlimit64 getrandom getpid",
        error);
}

int sandboxed_serve(int channel)
{
    struct error error = {0};
    bool is_confined = confine(channel, &error) == 0;
    if (channel_reply(channel, &(struct broker_message){0}, is_confined ? NULL : &error) < 0 || !is_confined)
        return 1;
    struct broker_message message = {0};
    for (bool fds_lost; channel_receive(channel, sizeof(struct parse_request), &message, &fds_lost) == 0;
         broker_message_deinit(&message)) {
        pid_t child = fds_lost ? -1 : fork();
        if (child == 0) {
            close(channel);
            _exit(serve_request(&message));
        }
        if (child < 0 && !fds_lost) {
            error_format(&error, errno, "cannot start a parser");
            channel_reply(message.fds.items[1], &(struct broker_message){0}, &error);
        }
    }
    return 0;
}
