/* Messages with descriptors between the collector's processes, on a blocking stream socket. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/vec.h"

enum {
    CHANNEL_REPLY_MAX = 1 << 28,
};

struct broker_message {
    bool is_error; /* then the data is a struct error */
    byte_vec data;
    int_vec fds; /* owned */
};

/* Closes the descriptors that are left (those not set to -1), and leaves an empty message. */
void broker_message_deinit(struct broker_message *message);

/* Each fails with errno set, after which the channel is of no more use. */
int channel_send(int channel, const struct broker_message *message);

/*
 * `message` must be empty. `limit` bounds both its bytes and its descriptors. `*fds_lost` says that this
 * process had no room for all of those.
 */
int channel_receive(int channel, size_t limit, struct broker_message *message, bool *fds_lost);

/* Sends `failure` if it is not NULL, and otherwise `reply`. Either way it leaves `reply` empty. */
int channel_reply(int channel, struct broker_message *reply, const struct error *failure);

/*
 * Receives what channel_reply has sent, and fails with the sender's error if that was one. If the channel
 * itself has failed, it is shut down and the code is EPIPE; `peer` names the sender for that message.
 */
int channel_receive_reply(int channel, size_t limit, const char *peer, struct broker_message *reply,
                          struct error *error);
