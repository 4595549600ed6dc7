#include "views/prometheus/endpoint.h"

#include <netdb.h>
#include <nss.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>

#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"

int endpoint_parse(const char *text, struct endpoint *address, struct error *error)
{
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    if (bracketed)
        length -= 2;
    if (!colon || !TEXT_FORMAT(address->host, "%.*s", (int)length, text + bracketed) ||
        strpbrk(address->host, bracketed ? "[]/ " : "[]/ :"))
        return error_set(error, "\"%.200s\" is not an address to listen on; write it like %s or [::1]:9817",
                         text, ENDPOINT_DEFAULT);
    uint64_t port;
    if (parse_in_range("the port", colon + 1, 0, UINT16_MAX, &port, error) < 0)
        return -1;
    TEXT_FORMAT(address->port, "%u", (unsigned)port);
    return 0;
}

bool endpoint_is_loopback(int listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } address = {.six = {0}};
    if (getsockname(listener, &address.any, &(socklen_t){sizeof address}) < 0)
        return true;
    if (address.any.sa_family == AF_INET)
        return ntohl(address.four.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const struct in6_addr *six = &address.six.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(six) || (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == IN_LOOPBACKNET);
}

static void format_address(const char *host, const char *port, char text[ENDPOINT_TEXT_SIZE])
{
    text_format(text, ENDPOINT_TEXT_SIZE, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

static int open_at(const struct addrinfo *place, char bound[ENDPOINT_TEXT_SIZE])
{
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int on = 1;
    struct sockaddr_storage got;
    socklen_t size = sizeof got;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        bind(fd, place->ai_addr, place->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&got, &size) < 0)
        return -1;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getnameinfo((struct sockaddr *)&got, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        format_address(host, port, bound);
    return scope_take_fd(&fd);
}

int endpoint_listen(const struct endpoint *address, char bound[ENDPOINT_TEXT_SIZE], struct error *error)
{
    format_address(address->host, address->port, bound);
    /* A static program has no loader. It must not load the name service modules of another C library than its
     * own. */
    if (!getauxval(AT_BASE))
        __nss_configure_lookup("hosts", "files dns");
    struct addrinfo wanted = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *places;
    int failure = getaddrinfo(address->host[0] ? address->host : NULL, address->port, &wanted, &places);
    if (failure)
        return error_set(error, "cannot listen on %s: %s", bound, gai_strerror(failure));
    int fd = -1;
    /* A port that is taken is not tried at the name's other addresses: scrapes would reach either owner. */
    for (struct addrinfo *place = places; place && fd < 0 && failure != EADDRINUSE; place = place->ai_next) {
        fd = open_at(place, bound);
        failure = errno;
    }
    freeaddrinfo(places);
    return fd >= 0 ? fd : error_errno(error, failure, "cannot listen on %s", bound);
}
