/* Who may read /metrics on a loopback address, which every user of the host and many guests can reach. */
#pragma once

#include "base/vec.h"
#include "privsep/broker.h"

enum {
    USER_NAME_SIZE = 64
};

typedef VEC(struct user_name { char text[USER_NAME_SIZE]; }) user_name_vec;

/* Appends the names or numbers of a list with commas. */
int user_names_parse(user_name_vec *users, const char *list, struct error *error);

/* Fails if one of them is no user of this host. */
int user_names_check(const user_name_vec *users, struct error *error);

struct readers {
    struct broker *broker; /* set it once the broker runs */
    const user_name_vec *named;
    int sockets; /* asks the kernel who owns a socket */
    uid_t starter, sudo_caller;
    int_vec known; /* the ids of the named users and of Prometheus's */
    uint64_t looked_up_ns;
};

/* Call it before giving up privileges. `named` is borrowed. */
int readers_init(struct readers *readers, const user_name_vec *named, struct broker_plan *plan,
                 struct error *error);
void readers_deinit(struct readers *readers);

/* For struct http_options. It waits for the broker, and for the name service. */
int readers_admit(void *context, int client, struct error *error);
