#include "waits/turns.h"

#include "base/clock.h"

/* An acknowledgement that comes later than this is of a keepalive probe. */
#define DELAYED_ACK_MAX_NS (500 * NS_PER_MS)

/* A stream of logs or of metrics has many segments for each that comes back. */
static bool is_one_way(uint64_t segments, uint64_t answers)
{
    return segments > 3 + 4 * answers;
}

bool tcp_awaits_answer(const struct wait_channel *socket, uint64_t tick_ns)
{
    if (socket->flags & CHANNEL_CONNECTING)
        return true;
    if (!socket->segments_out || socket->unread || is_one_way(socket->segments_out, socket->segments_in))
        return false;
    if (!socket->segments_in || socket->sent_ticks != socket->received_ticks)
        return !socket->segments_in || socket->sent_ticks < socket->received_ticks;
    /* Both were within one tick. If ours was the later, it is still in flight or had a bare acknowledgement.
     */
    bool was_prompt = (uint64_t)(socket->sent_ticks - socket->acked_ticks) * tick_ns <= DELAYED_ACK_MAX_NS;
    return socket->flags & CHANNEL_IN_FLIGHT || (socket->flags & CHANNEL_ACKED_LAST && was_prompt);
}

bool tcp_owes_answer(const struct wait_channel *socket)
{
    if (!socket->segments_in || is_one_way(socket->segments_in, socket->segments_out))
        return false;
    if (!socket->segments_out || socket->sent_ticks != socket->received_ticks)
        return !socket->segments_out || socket->received_ticks < socket->sent_ticks;
    return !(socket->flags & (CHANNEL_IN_FLIGHT | CHANNEL_ACKED_LAST));
}
