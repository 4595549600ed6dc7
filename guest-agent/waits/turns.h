/* Whose turn it is on a TCP connection, by the kernel's times and sequence numbers alone. */
#pragma once

#include "waits/listing.h"

/* Whether this end has sent something to which an answer is due. */
bool tcp_awaits_answer(const struct wait_channel *socket, uint64_t tick_ns);
/* Whether it has received something to which it owes one. */
bool tcp_owes_answer(const struct wait_channel *socket);
