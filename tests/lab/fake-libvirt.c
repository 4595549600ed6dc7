/*
 * Stands in for libvirt-qemu.so.0 in the x86 lab. It hands each call to harness/fake_libvirt.py as one line,
 * and gets back libvirt's error code, or 0, followed by a space and the result or the message.
 */
#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static virError last;
static char uuid[VIR_UUID_STRING_BUFLEN];

static char *call(const char *name, const char *argument)
{
    FILE *calls = fopen("/run/fake-libvirt/call", "w");
    if (!calls)
        abort();
    fprintf(calls, "%s %s %s\n", uuid, name, argument);
    fclose(calls);
    FILE *replies = fopen("/run/fake-libvirt/reply", "r");
    char *reply = NULL, *text;
    if (!replies || getdelim(&reply, &(size_t){0}, '\0', replies) < 0)
        abort();
    fclose(replies);
    last.code = (int)strtol(reply, &text, 10);
    memmove(reply, text + 1, strlen(text));
    last.message = last.code ? reply : NULL;
    return last.code ? NULL : reply;
}

static int call_for_number(const char *name, const char *argument)
{
    char *reply = call(name, argument);
    int number = reply ? (int)strtol(reply, NULL, 10) : -1;
    free(reply);
    return number;
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

virConnectPtr virConnectOpen(const char *name)
{
    return (virConnectPtr)uuid;
}

virDomainPtr virDomainLookupByUUIDString(virConnectPtr conn, const char *uuidstr)
{
    snprintf(uuid, sizeof uuid, "%s", uuidstr);
    return (virDomainPtr)uuid;
}

int virDomainIsActive(virDomainPtr dom)
{
    return 1;
}

int virDomainIsPersistent(virDomainPtr dom)
{
    return call_for_number("is-defined", "");
}

char *virDomainGetXMLDesc(virDomainPtr domain, unsigned flags)
{
    return call("dumpxml", flags & VIR_DOMAIN_XML_INACTIVE ? "inactive" : "live");
}

int virDomainAttachDeviceFlags(virDomainPtr domain, const char *xml, unsigned flags)
{
    return call_for_number("plug", xml);
}

int virDomainDetachDeviceAlias(virDomainPtr domain, const char *alias, unsigned flags)
{
    return call_for_number("unplug", alias);
}

char *virDomainQemuAgentCommand(virDomainPtr domain, const char *cmd, int timeout, unsigned flags)
{
    return call("guest", cmd);
}

virErrorPtr virGetLastError(void)
{
    return &last;
}

void virSetErrorFunc(void *userData, virErrorFunc handler)
{
}
/* NOLINTEND(misc-unused-parameters) */
