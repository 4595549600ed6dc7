/* The guest's neighbour table: the MAC address behind each IP address on its own networks. */
#pragma once

#include "base/map.h"

/* All zeroes to start. */
struct link_addresses {
    struct map by_address;
    uint64_t read_ns;
};

void link_addresses_deinit(struct link_addresses *table);
/* `address` is IPv6, or mapped. Returns the six bytes as a number, or 0. */
uint64_t link_addresses_find(struct link_addresses *table, const uint8_t address[16]);
