#include "privsep/channel.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"

enum {
    FDS_PER_PIECE = 200, /* the kernel takes 253 in one call */
};

/* The first descriptors come with the header. After the data, each further byte carries more of them. */
struct channel_header {
    uint32_t is_error;
    uint32_t fd_count;
    uint64_t size;
};

union fd_space {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(FDS_PER_PIECE * sizeof(int))];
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

/* Sends as much of `parts` as the socket takes, with the descriptors from `first` on that fit one call. */
static ssize_t send_piece(int channel, struct iovec *parts, size_t count, const int_vec *fds, size_t first)
{
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = count};
    union fd_space space = {0};
    size_t size = MIN(fds->count - first, (size_t)FDS_PER_PIECE) * sizeof(int);
    if (size) {
        packet.msg_control = &space;
        packet.msg_controllen = CMSG_SPACE(size);
        space.aligned =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(space.bytes + CMSG_LEN(0), fds->items + first, size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL));
}

int channel_send(int channel, const struct broker_message *message)
{
    struct channel_header header = {message->is_error, (uint32_t)message->fds.count, message->data.count};
    struct iovec parts[] = {{&header, sizeof header}, {message->data.items, message->data.count}};
    ssize_t sent = send_piece(channel, parts, ARRAY_COUNT(parts), &message->fds, 0);
    if (sent < (ssize_t)sizeof header)
        return -1;
    size_t done = (size_t)sent - sizeof header;
    if (done < header.size && send_all(channel, message->data.items + done, header.size - done) < 0)
        return -1;
    for (size_t first = FDS_PER_PIECE; first < message->fds.count; first += FDS_PER_PIECE)
        if (send_piece(channel, &(struct iovec){&header, 1}, 1, &message->fds, first) < 0)
            return -1;
    return 0;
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

static int receive_piece(int channel, void *bytes, size_t size, int_vec *fds)
{
    union fd_space space;
    struct iovec part = {bytes, size};
    struct msghdr packet = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(channel, &packet, MSG_CMSG_CLOEXEC));
    if (got <= 0)
        return broken(EPIPE);
    take_fds(&packet, fds);
    return (size_t)got == size ? 0 : broken(EPROTO);
}

int channel_receive(int channel, size_t limit, struct broker_message *message, bool *fds_lost)
{
    struct channel_header header;
    if (receive_piece(channel, &header, sizeof header, &message->fds) < 0)
        return -1;
    if (header.size > limit || header.fd_count > limit)
        return broken(EPROTO);
    message->is_error = header.is_error;
    byte_vec *data = &message->data;
    if (header.size)
        VEC_RESERVE(data, header.size);
    while (data->count < header.size) {
        ssize_t got = TEMP_FAILURE_RETRY(read(channel, data->items + data->count, header.size - data->count));
        if (got <= 0)
            return broken(EPIPE);
        data->count += (size_t)got;
    }
    for (size_t first = FDS_PER_PIECE; first < header.fd_count; first += FDS_PER_PIECE)
        if (receive_piece(channel, &(char){0}, 1, &message->fds) < 0)
            return -1;
    *fds_lost = message->fds.count != header.fd_count;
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

/* The sender may be a process that has parsed hostile input, so its error is not believed to be clean. */
static int take_error(const byte_vec *data, struct error *error)
{
    struct error sent = {0};
    if (data->count == sizeof sent)
        memcpy(&sent, data->items, sizeof sent);
    sent.text[sizeof sent.text - 1] = '\0';
    if (error) {
        error->code = sent.code;
        TEXT_CLEAN(error->text, sent.text);
    }
    return -1;
}

int channel_receive_reply(int channel, size_t limit, const char *peer, struct broker_message *reply,
                          struct error *error)
{
    bool fds_lost;
    int result = 0;
    if (channel_receive(channel, MAX(limit, sizeof *error), reply, &fds_lost) < 0) {
        /* After a failure in the middle of a message the two sides are out of step for good. */
        shutdown(channel, SHUT_RDWR);
        result = error_errno(error, EPIPE, "%s has ended", peer);
    } else if (reply->is_error) {
        result = take_error(&reply->data, error);
    } else if (fds_lost) {
        result = error_errno(error, EMFILE, "the limit on descriptors (ulimit -Hn) is too low");
    }
    if (result < 0)
        broker_message_deinit(reply);
    return result;
}
