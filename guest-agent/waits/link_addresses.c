#include "waits/link_addresses.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/scope.h"

#define FRESH_NS NS_PER_SECOND

enum {
    MAC_SIZE = 6
};

void link_addresses_deinit(struct link_addresses *table)
{
    map_deinit(&table->by_address);
}

static void add_entry(struct link_addresses *table, struct nlmsghdr *message)
{
    uint8_t address[16] = {[10] = 0xff, 0xff};
    uint64_t mac = 0;
    unsigned left = NLMSG_PAYLOAD(message, sizeof(struct ndmsg));
    for (struct rtattr *attribute = (void *)((char *)message + NLMSG_SPACE(sizeof(struct ndmsg)));
         RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left)) {
        const uint8_t *data = RTA_DATA(attribute);
        size_t size = RTA_PAYLOAD(attribute);
        if (attribute->rta_type == NDA_DST && size <= sizeof address)
            memcpy(address + sizeof address - size, data, size);
        for (size_t i = 0; attribute->rta_type == NDA_LLADDR && size == MAC_SIZE && i < size; i++)
            mac = mac << 8 | data[i];
    }
    if (mac)
        map_put(&table->by_address, map_hash(MAP_HASH_START, address, sizeof address),
                (void *)(uintptr_t)mac);
}

static void read_table(struct link_addresses *table)
{
    const struct {
        struct nlmsghdr header;
        struct ndmsg body;
    } request = {.header = {sizeof request, RTM_GETNEIGH, .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP}};
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0)
        return;
    map_deinit(&table->by_address);
    struct nlmsghdr reply[1024];
    for (ssize_t size; (size = recv(fd, reply, sizeof reply, 0)) > 0;) {
        unsigned left = (unsigned)size;
        for (struct nlmsghdr *message = reply; NLMSG_OK(message, left); message = NLMSG_NEXT(message, left)) {
            if (message->nlmsg_type != RTM_NEWNEIGH)
                return;
            add_entry(table, message);
        }
    }
}

uint64_t link_addresses_find(struct link_addresses *table, const uint8_t address[16])
{
    uint64_t now_ns = clock_monotonic_ns();
    if (!table->read_ns || now_ns > table->read_ns + FRESH_NS) {
        table->read_ns = now_ns;
        read_table(table);
    }
    return (uintptr_t)map_get(&table->by_address, map_hash(MAP_HASH_START, address, 16));
}
