/* Messages with descriptors between the collector's two processes, on a blocking stream socket. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

enum {
    BROKER_FDS_MAX = 200,
    CHANNEL_REPLY_MAX = 1 << 28,
};

struct broker_message {
    bool is_error; /* then the data is a struct error */
    byte_vec data;
    int_vec fds; /* owned; at most BROKER_FDS_MAX */
};

/* Closes the descriptors that are left (those not set to -1), and leaves an empty message. */
void broker_message_deinit(struct broker_message *message);

/* Each fails with errno set, after which the channel is of no more use. */
int channel_send(int channel, const struct broker_message *message);
/* `message` must be empty. `*fds_lost` says that this process had no room for all of its descriptors. */
int channel_receive(int channel, size_t limit, struct broker_message *message, bool *fds_lost);
/* Sends `failure` if it is not NULL, and otherwise `reply`. Either way it leaves `reply` empty. */
int channel_reply(int channel, struct broker_message *reply, const struct error *failure);
