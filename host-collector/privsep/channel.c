#include "privsep/channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

struct channel_header {
    uint64_t is_error;
    uint64_t size;
};

union fd_space {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(BROKER_FDS_MAX * sizeof(int))];
};

void broker_message_deinit(struct broker_message *message)
{
    VEC_EACH(fd, &message->fds) {
        if (*fd >= 0)
            close(*fd);
    }
    VEC_FREE(&message->fds);
    VEC_FREE(&message->data);
    message->is_error = false;
}

static int send_all(int channel, const uint8_t *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(channel, data + done, size - done, MSG_NOSIGNAL));
        if (sent < 0)
            return -1;
        done += (size_t)sent;
    }
    return 0;
}

int channel_send(int channel, const struct broker_message *message)
{
    struct channel_header header = {message->is_error, message->data.count};
    struct iovec parts[] = {{&header, sizeof header}, {message->data.items, message->data.count}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_COUNT(parts)};
    union fd_space space = {0};
    if (message->fds.count > BROKER_FDS_MAX) {
        errno = EMSGSIZE;
        return -1;
    }
    if (message->fds.count) {
        size_t size = message->fds.count * sizeof(int);
        packet.msg_control = &space;
        packet.msg_controllen = CMSG_SPACE(size);
        space.aligned =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(space.bytes + CMSG_LEN(0), message->fds.items, size);
    }
    /* The two sides take turns, so the socket is empty and takes at least the header. */
    ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL));
    if (sent < (ssize_t)sizeof header)
        return -1;
    size_t done = (size_t)sent - sizeof header;
    return done < header.size ? send_all(channel, message->data.items + done, header.size - done) : 0;
}

static void take_fds(struct msghdr *packet, int_vec *fds)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(packet);
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
        return;
    for (size_t at = CMSG_LEN(0); at + sizeof(int) <= control->cmsg_len; at += sizeof(int))
        memcpy(VEC_ADD(fds), (const char *)control + at, sizeof(int));
}

static int broken(int code)
{
    errno = code;
    return -1;
}

int channel_receive(int channel, size_t limit, struct broker_message *message, bool *fds_lost)
{
    struct channel_header header;
    union fd_space space;
    struct iovec part = {&header, sizeof header};
    struct msghdr packet = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(channel, &packet, MSG_CMSG_CLOEXEC));
    if (got <= 0)
        return broken(EPIPE);
    take_fds(&packet, &message->fds);
    if (got != sizeof header || header.size > limit)
        return broken(EPROTO);
    message->is_error = header.is_error;
    *fds_lost = packet.msg_flags & MSG_CTRUNC;

    byte_vec *data = &message->data;
    if (header.size)
        VEC_RESERVE(data, header.size);
    while (data->count < header.size) {
        got = TEMP_FAILURE_RETRY(read(channel, data->items + data->count, header.size - data->count));
        if (got <= 0)
            return broken(EPIPE);
        data->count += (size_t)got;
    }
    return 0;
}

int channel_reply(int channel, struct broker_message *reply, const struct error *failure)
{
    if (failure) {
        broker_message_deinit(reply);
        reply->is_error = true;
        byte_vec_append(&reply->data, failure, sizeof *failure);
    }
    int result = channel_send(channel, reply);
    broker_message_deinit(reply);
    return result;
}
