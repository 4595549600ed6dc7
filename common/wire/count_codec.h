/* The methods of proto/count.proto. Encoders append; decoders fill an empty value, and leave it empty if they
 * fail. */
#pragma once

#include "model/reading.h"
#include "wire/wire.h"

#define METHOD_WATCH "watch"
/* The same, of an agent that can sample waits. */
#define METHOD_WATCH_2 "watch-2"
#define METHOD_READ "read"

void count_encode_watch(const struct watch *watch, byte_vec *bytes);
/*
 * A watch that this version does not support fails with the code ENOTSUP: decline it. Any other failure means
 * that the message is malformed.
 */
int count_decode_watch(struct wire_bytes bytes, struct watch *watch, struct error *error);

void count_encode_watch_reply(const struct watch_reply *reply, byte_vec *bytes);
int count_decode_watch_reply(struct wire_bytes bytes, const struct watch *watch, struct watch_reply *reply,
                             struct error *error);

void count_encode_reading(const struct guest_reading *reading, byte_vec *bytes);
/* Checks it against the watch that it answers, cleans its text, and names its targets and events. */
int count_decode_reading(struct wire_bytes bytes, const struct watch *watch, struct guest_reading *reading,
                         struct error *error);
