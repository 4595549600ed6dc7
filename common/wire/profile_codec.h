/* The methods of proto/profile.proto. Encoders append; decoders fill an empty value. */
#pragma once

#include "model/profile.h"
#include "wire/wire.h"

#define METHOD_PROFILE_START "profile-start"
#define METHOD_PROFILE_START_2 "profile-start-2"
#define METHOD_PROFILE_FETCH "profile-fetch"

void profile_encode_start(const struct watch *watch, const struct profile_options *options, byte_vec *bytes);
/* As with count_decode_watch, a failure with the code ENOTSUP is to be declined. */
int profile_decode_start(struct wire_bytes bytes, struct watch *watch, struct profile_options *options,
                         struct error *error);

void profile_encode_started(const struct profile_setup *setup, byte_vec *bytes);
int profile_decode_started(struct wire_bytes bytes, struct profile_setup *setup, struct error *error);

void profile_encode_fetch(bool stop, byte_vec *bytes);
int profile_decode_fetch(struct wire_bytes bytes, bool *stop, struct error *error);

void profile_encode_page(const struct profile_page *page, byte_vec *bytes);
/* The names are cleaned and live in the arena. calltree_apply_page checks what the numbers refer to. */
int profile_decode_page(struct wire_arena *arena, struct wire_bytes bytes, struct profile_page *page,
                        struct error *error);
