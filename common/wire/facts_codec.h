/* The method of proto/facts.proto. Encoders append. */
#pragma once

#include "model/facts.h"
#include "wire/wire.h"

#define METHOD_FACTS "facts"

void facts_encode_request(const struct probe_request *request, bool fresh, byte_vec *bytes);
int facts_decode_request(struct wire_bytes bytes, struct probe_request *request, bool *fresh,
                         struct error *error);

void facts_encode_reply(const struct machine_facts *machine, uint64_t age_ns, byte_vec *bytes);
/* Cleans the text. Fails unless the facts are valid and cover everything in `request`. */
int facts_decode_reply(struct wire_bytes bytes, const struct probe_request *request,
                       struct machine_facts *machine, uint64_t *age_ns, struct error *error);
