/* Whom the agent answers. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct caller {
    bool over_vsock;
    uint32_t cid, port; /* over vsock */
    uid_t uid;          /* over a Unix socket */
};

/* Asks the kernel who is at the other end. It fails for any other kind of socket. */
int admission_identify(int fd, struct caller *caller, struct error *error);

/* Fails with the text of the refusal. */
int admission_judge(const struct caller *caller, uid_t own_uid, bool any_host_port, struct error *error);
