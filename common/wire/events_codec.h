/* The method of proto/events.proto. Encoders append; decoders fill an empty value. */
#pragma once

#include "model/event_list.h"
#include "wire/wire.h"

#define METHOD_EVENTS "events"

void events_encode_request(const char *pattern, byte_vec *bytes);
int events_decode_request(struct wire_bytes bytes, char pattern[EVENT_NAME_SIZE], struct error *error);

/* What does not fit in a message is left out, and the message says so. */
void events_encode_list(const struct event_list *list, byte_vec *bytes);
int events_decode_list(struct wire_bytes bytes, struct event_list *list, struct error *error);
