/* Messages with descriptors between the collector's two processes, on a blocking stream socket. */
#pragma once

#include "privsep/broker.h"

enum channel_kind {
    CHANNEL_DONE,
    CHANNEL_FAILED, /* the data is a struct error */
    CHANNEL_SCAN,   /* the argument is the generation that the caller has; see struct channel_scan */
    CHANNEL_DIAL_VM,
    CHANNEL_DIAL_ADDRESS,
    CHANNEL_FILE,
    CHANNEL_SIGNAL,
    CHANNEL_SERVICE,
};

struct channel_label {
    uint64_t kind, argument;
};

/* Starts the answer to a scan. The VMs follow, unless the caller has this generation. */
struct channel_scan {
    uint64_t generation, hidden;
};

enum {
    CHANNEL_REQUEST_MAX = 1 << 20,
    CHANNEL_REPLY_MAX = 1 << 28,
};

/* Both fail with errno set, after which the channel is of no more use. */
int channel_send(int channel, struct channel_label label, const struct broker_message *message);
/* `message` must be empty. `*fds_lost` says that this process had no room for all its descriptors. */
int channel_receive(int channel, size_t limit, struct channel_label *label, struct broker_message *message,
                    bool *fds_lost);
