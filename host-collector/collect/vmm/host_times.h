/* The scheduler's times for a VM. A read costs one system call for each vCPU and vhost worker, and one more.
 */
#pragma once

#include "base/notices.h"
#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"

struct host_times;

/* `vmm` and `notices` are borrowed. Times count from the first host_times_follow. */
struct host_times *host_times_create(const struct host_vmm *vmm, struct notices *notices);
void host_times_destroy(struct host_times *times);

/* Takes the descriptors that it needs from the survey. */
void host_times_follow(struct host_times *times, const struct host_survey *survey);

/* Reads the times. `alive` says that the pid is still the VMM's. */
void host_times_sample(struct host_times *times, bool alive);
/* Sets the reading's vCPU and VMM times, and with `per_vcpu` its list, from what has been read. */
void host_times_report(struct host_times *times, bool per_vcpu, struct host_reading *reading);
